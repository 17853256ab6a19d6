"""The only path by which commands select and load models."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import gastrorisk_models
from gastrorisk.errors import ConfigurationError
from gastrorisk.settings import ModelSettings, Settings
from gastrorisk_models.artifacts.manifest import Manifest, read_manifest
from gastrorisk_models.schema import ModelName
lazy from gastrorisk_models.model import Model


@dataclass(frozen=True)
class LazyModel:
    """A model with a verified manifest. Its weights, and torch, load on first use of `model`."""

    name: ModelName
    directory: Path | None
    manifest: Manifest

    @classmethod
    def open(cls, model_name: ModelName | None, model_directory: Path | None) -> Self:
        """Verify a model directory, or raise `InputError`.

        Args:
            model_name: The expected model, or None to accept either.
            model_directory: The output of `train`, or None for the bundled model.
        """
        manifest = read_manifest(model_name, model_directory)
        return cls(manifest.model, model_directory, manifest)

    @cached_property
    def model(self) -> Model:
        return gastrorisk_models.load(self.name, self.directory)


@dataclass(frozen=True)
class ModelRegistry:
    """The configured models, and the alternatives that `replay --compare` names."""

    current: dict[ModelName, LazyModel]
    compared: dict[ModelName, LazyModel]

    @classmethod
    def load(
        cls,
        settings: ModelSettings,
        model_names: Container[ModelName],
        compared_directories: Iterable[Path] = (),
    ) -> Self:
        """Verify the directories of `model_names` and `compared_directories`."""
        current = {
            model_name: LazyModel.open(model_name, settings.get_directory(model_name))
            for model_name in ModelName
            if model_name in model_names
        }
        compared = {}
        for directory in compared_directories:
            model = LazyModel.open(None, directory)
            if model.name not in current:
                raise ConfigurationError(
                    f"--compare {directory}: settings.models.use does not list {model.name}; "
                    "add it there"
                )
            if model.name in compared:
                raise ConfigurationError(
                    f"--compare {directory}: a second {model.name} model; "
                    "compare one directory for each model"
                )
            compared[model.name] = model
        return cls(current, compared)

    @property
    def manifests(self) -> dict[ModelName, Manifest]:
        return {name: model.manifest for name, model in self.current.items()}

    @property
    def compared_manifests(self) -> dict[ModelName, Manifest]:
        return {name: model.manifest for name, model in self.compared.items()}


def select_model(
    model_name: ModelName, model_directory: Path | None, settings: Settings | None
) -> LazyModel:
    """Return the model in `model_directory`, else that of `settings`, else the bundled one."""
    if model_directory is None and settings is not None:
        model_directory = settings.models.get_directory(model_name)
    return LazyModel.open(model_name, model_directory)
