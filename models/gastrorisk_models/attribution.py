"""Feature attribution by ablation: each feature's effect on the score, relative to a baseline."""

from collections.abc import Callable, Sequence

import polars as pl
import torch
from torch import Tensor

from gastrorisk_models.schema import Factor, Feature
from gastrorisk_models.scorer import SCORE_DECIMALS
from gastrorisk_models.text_expressions import format_decimal

# The type of the documented `reasons` column.
REASONS_DTYPE = pl.List(
    pl.Struct(
        {
            "feature": pl.String,
            "label": pl.String,
            "value": pl.String,
            "effect": pl.Float64,
            "changeable": pl.Boolean,
        }
    )
)


def compute_ablation_effects(
    compute_scores: Callable[[Tensor], Tensor], inputs: Tensor, baseline: Tensor
) -> Tensor:
    """Return the decrease in each row's score when one feature is set to its baseline value.

    Args:
        compute_scores: Maps encoded rows to one score per row.
        inputs: Encoded features, shape (rows, features). A NaN gets an effect of 0.
        baseline: The baseline value of each feature.

    Returns:
        The effects, with the shape of `inputs`.
    """
    differs_from_baseline = (inputs != baseline) & ~inputs.isnan()
    row_indices, feature_indices = differs_from_baseline.nonzero(as_tuple=True)
    ablated = inputs[row_indices]
    ablated[torch.arange(len(row_indices)), feature_indices] = baseline[feature_indices]
    effects = torch.zeros_like(inputs)
    original_scores = compute_scores(inputs)[row_indices]
    effects[row_indices, feature_indices] = original_scores - compute_scores(ablated)
    return effects


def rank_attributions(
    frame: pl.DataFrame, features: Sequence[Feature], effects: Tensor
) -> pl.Series:
    """Return the `reasons` column: each row's non-zero effects, in order of decreasing magnitude.

    Args:
        frame: The parsed feature frame.
        features: The feature of each column of `effects`.
        effects: The result of `compute_ablation_effects` for `frame`.
    """
    effect_columns = pl.DataFrame(effects.round(decimals=SCORE_DECIMALS).numpy(), orient="row")
    frames_by_feature = (
        frame.lazy().select(row=pl.int_range(pl.len()), reasons=_build_attribution(feature, column))
        for feature, column in zip(features, effect_columns, strict=True)
    )
    effect = pl.col("reasons").struct["effect"]
    ranked = (
        pl.concat(frames_by_feature)
        .filter(effect != 0)
        .sort(effect.abs(), descending=True, maintain_order=True)
        .group_by("row")
        .agg("reasons")
    )
    all_rows = pl.LazyFrame({"row": pl.int_range(frame.height, eager=True)})
    joined = all_rows.join(ranked, on="row", how="left", maintain_order="left").collect()
    return joined["reasons"].fill_null(pl.lit([], REASONS_DTYPE))


def format_attributions(reasons: pl.Expr, format_effect: Callable[[pl.Expr], pl.Expr]) -> pl.Expr:
    """Format positive effects as `smoking (+0.12), milk: no (+0.03)`; null for an empty list."""
    label, value, effect = (pl.element().struct[name] for name in ("label", "value", "effect"))
    description = pl.when(value == "yes").then(label).otherwise(pl.format("{}: {}", label, value))
    items = reasons.list.eval(pl.format("{} (+{})", description, format_effect(effect)))
    return pl.when(reasons.list.len() > 0).then(items.list.join(", "))


def _build_attribution(feature: Feature, effect: pl.Series) -> pl.Expr:
    return pl.struct(
        feature=pl.lit(feature.name),
        label=pl.lit(feature.label),
        value=_format_feature_value(feature),
        effect=effect,
        changeable=pl.lit(isinstance(feature, Factor) and feature.is_modifiable),
    )


def _format_feature_value(feature: Feature) -> pl.Expr:
    value = pl.col(feature.name)
    if feature.levels:
        return value.replace({level: feature.format_level(level) for level in feature.levels})
    return format_decimal(value, 1).str.strip_suffix(".0")
