"""The sizes that a text states, in millimetres."""

import numpy as np
from numpy.typing import NDArray

from gastrorisk_mapping.nlp.arrays import find_next_index
from gastrorisk_mapping.nlp.token_types import Role, WordClass
from gastrorisk_mapping.nlp.words import Words

_MILLIMETRES_PER_CENTIMETRE = 10
_MAX_SIZE_MM = 200  # a longer measurement is a height, or a distance from the incisors


def read_sizes(words: Words) -> NDArray[np.float64]:
    """Return the size of each number in "5 mm" or "0.5 x 1 cm", and NaN for any other word.

    A distance, such as "2 cm below the cardia", is not a size.
    """
    is_unit = words.has_role(Role.SIZE)
    is_other_word = ~(words.is_number | words.has_class(WordClass.RANGE))
    is_distance = words.precedes(words.has_class(WordClass.DISTANCE_AFTER), unless=is_other_word)
    is_distance |= words.follows(words.has_class(WordClass.DISTANCE_BEFORE), unless=is_other_word)
    is_centimetre = words.matches_pattern("^(c|厘)")[find_next_index(is_unit)]
    sizes = (words.numbers * np.where(is_centimetre, _MILLIMETRES_PER_CENTIMETRE, 1)).round(3)
    is_size = words.precedes(is_unit, unless=is_other_word) & ~is_distance
    return np.where(is_size & (sizes <= _MAX_SIZE_MM), sizes, np.nan)
