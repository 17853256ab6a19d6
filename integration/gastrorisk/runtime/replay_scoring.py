"""Scores feature rows without rationales, into the compact columns that a replay keeps."""

import polars as pl

from gastrorisk.runtime.model_registry import LazyModel, ModelRegistry
from gastrorisk_models.schema import TABLE_FEATURES, ModelName, Risk

_ID_COLUMNS = ("patient", "source", "date")
_RESULT_SCHEMA = pl.Schema(
    {"risk": pl.Enum(Risk), "score": pl.Float64(), "not_scored": pl.String()}
)


def score_replay_rows(
    registry: ModelRegistry, model_name: ModelName, frame: pl.DataFrame
) -> pl.DataFrame:
    """Return `frame` with `model`, the result columns, and any compared model's `compared_*`.

    Feature levels become enums: a million rows of text would take most of the memory.
    """
    results = _score_rows(registry.current[model_name], frame)
    if model_name in registry.compared:
        compared_results = _score_rows(registry.compared[model_name], frame)
        results = results.hstack(compared_results.select(pl.all().name.prefix("compared_")))
    level_types = {
        feature.name: pl.Enum(feature.levels)
        for feature in TABLE_FEATURES[model_name]
        if feature.levels
    }
    feature_values = frame.drop(*_ID_COLUMNS, "not_scored").cast(pl.Schema(level_types))
    model_column = pl.lit(model_name.value, pl.Enum(ModelName)).alias("model")
    return frame.select(model_column, *_ID_COLUMNS).hstack(results).hstack(feature_values)


def _score_rows(lazy_model: LazyModel, frame: pl.DataFrame) -> pl.DataFrame:
    if frame.is_empty():
        return pl.DataFrame(schema=_RESULT_SCHEMA)  # without loading torch
    scored = lazy_model.model.score(frame, explain=False)
    return scored.select(*_RESULT_SCHEMA).cast(_RESULT_SCHEMA)
