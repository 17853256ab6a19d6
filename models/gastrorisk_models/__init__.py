"""Risk models: from feature vectors to scores.

>>> import gastrorisk_models
>>> model = gastrorisk_models.load("cancer-risk")
>>> model.score(frame).select("risk", "score", "rationale")
"""

from os import PathLike
from pathlib import Path

from gastrorisk_models.errors import InputError
from gastrorisk_models.schema import ModelName, Risk

# Lazy, because it imports torch, which takes seconds.
lazy from gastrorisk_models.model import Model

__all__ = ["InputError", "ModelName", "Risk", "load"]


def load(name: ModelName | str, folder: str | PathLike[str] | None = None) -> Model:
    """Load a trained model.

    Args:
        name: `lesion` or `cancer-risk`.
        folder: A model directory written by `gastrorisk train`. None selects the bundled
            model, which was trained on synthetic patients.

    Raises:
        InputError: If `name` is unknown or the directory holds no valid model of that name.
    """
    if name not in list(ModelName):
        raise InputError(f"unknown model {name!r}; choose {' or '.join(ModelName)}")
    return Model.from_directory(ModelName(name), None if folder is None else Path(folder))
