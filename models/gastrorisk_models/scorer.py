"""The interface that both models implement."""

from collections.abc import Callable
from typing import Protocol

import polars as pl
from torch import Tensor

# Scores are computed in double precision and then rounded. This hides the last bits, which vary
# with the processor and with a row's index in its batch.
SCORE_DECIMALS = 4

# Maps a parsed feature frame to a frame with the columns `risk` and `score`.
type Predictor = Callable[[pl.DataFrame], pl.DataFrame]


class Scorer(Protocol):
    """Maps a parsed feature frame to one output row per input row, in the same order."""

    def predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the columns `risk`, `score` and `not_scored`."""

    def explain(self, scored: pl.DataFrame) -> pl.DataFrame:
        """Return `reasons` and `rationale` for a frame with the features, `risk` and `score`."""

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the model's tensors under their names in `weights.safetensors`."""
