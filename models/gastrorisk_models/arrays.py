"""NumPy array types."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
