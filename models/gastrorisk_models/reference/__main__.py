"""Retrains the bundled models and replaces their directories."""

import shutil

from gastrorisk_models.artifacts.manifest import BUNDLED_MODELS_DIRECTORY
from gastrorisk_models.reference import train_reference_model
from gastrorisk_models.schema import ModelName

for model_name in ModelName:
    model = train_reference_model(model_name)
    model_directory = BUNDLED_MODELS_DIRECTORY / model_name
    shutil.rmtree(model_directory, ignore_errors=True)
    model.save(model_directory)
    print(f"{model_directory}: {model.manifest.version}")
