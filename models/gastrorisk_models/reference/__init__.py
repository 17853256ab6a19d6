"""The bundled models. `python -m gastrorisk_models.reference` regenerates them."""

import polars as pl

from gastrorisk_models import synthetic
from gastrorisk_models.model import Model
from gastrorisk_models.schema import ModelName
from gastrorisk_models.training import train_model

SEED = 0
COHORT_SIZES = {ModelName.LESION: 7390, ModelName.CANCER_RISK: 560}  # as in the papers


def train_reference_model(model_name: ModelName) -> Model:
    patient = pl.format("Patient/synthetic-reference-{}", pl.int_range(pl.len()))
    cohort = synthetic.cohort(model_name, COHORT_SIZES[model_name], SEED)
    return train_model(model_name, cohort.with_columns(patient=patient), SEED)
