"""The rationale of a `lesion` result, with the most important sentence first.

The sentences are written to RiskAssessments. Rewording one amends the stored resources.
"""

from collections.abc import Collection, Iterable

import polars as pl

from gastrorisk_models.attribution import format_attributions
from gastrorisk_models.schema import LESION_FEATURES, SIGNIFICANT_LESIONS, Feature, Risk
from gastrorisk_models.text_expressions import format_decimal, join_non_null

_SCOPE_SENTENCE = (
    "This speaks of five gastric lesions only: cancer, atrophic gastritis, intestinal metaplasia, "
    "ulcer and polyps."
)
_NO_DOCUMENTED_LESION_SENTENCE = (
    "The report documents no gastric cancer, atrophy, metaplasia, ulcer or polyp, "
    "but the exam resembles those with such a lesion."
)
# Dangerous findings that the model does not predict.
_URGENT_FEATURES = [
    feature
    for feature in LESION_FEATURES
    if feature.name in ("varices", "bleeding", "bleeding_with_scabs")
]
_MAX_LISTED_REASONS = 3
_MIN_LISTED_EFFECT = 0.005


def build_rationale(column_names: Collection[str]) -> pl.Expr:
    """Return the text for a frame with the features, `risk`, `score` and `reasons`.

    Args:
        column_names: The columns of that frame, which may lack the optional metaplasia column.
    """
    lesion_labels = _list_present_labels(
        lesion for lesion in SIGNIFICANT_LESIONS if lesion.name in column_names
    )
    urgent_labels = _list_present_labels(_URGENT_FEATURES)
    is_low, score = pl.col("risk") == Risk.LOW.value, pl.col("score")
    percentage = (
        pl.when(score < 0.01)
        .then(pl.lit("under 1"))
        .when(score > 0.99)
        .then(pl.lit("over 99"))
        .otherwise(_format_percentage(score))
    )
    reasons = pl.col("reasons").list.filter(pl.element().struct["effect"] > _MIN_LISTED_EFFECT)
    top_reasons = format_attributions(reasons.list.head(_MAX_LISTED_REASONS), _format_percentage)
    model_sentences = [
        pl.format("The model puts the probability of a significant lesion at {}%.", percentage),
        pl.format("Raised most, in points, by {}.", top_reasons),
    ]
    sentences = [
        pl.when(is_low)
        .then(pl.lit(_SCOPE_SENTENCE))
        .otherwise(pl.format("The report documents or suspects {}.", lesion_labels))
        .fill_null(_NO_DOCUMENTED_LESION_SENTENCE),
        pl.format("Also recorded, and needing its own assessment: {}.", urgent_labels),
        pl.when(is_low).then(pl.lit("None of the five is documented.")),
        # Beside a documented lesion, a percentage would be read as its severity.
        pl.when(lesion_labels.is_null()).then(join_non_null(model_sentences, " ")),
    ]
    return join_non_null(sentences, " ")


def _list_present_labels(features: Iterable[Feature]) -> pl.Expr:
    """Return the comma-separated labels of the `features` that are `yes`; null if none is."""
    labels = [
        pl.when(pl.col(feature.name) == "yes").then(pl.lit(feature.label)) for feature in features
    ]
    return join_non_null(labels, ", ")


def _format_percentage(probability: pl.Expr) -> pl.Expr:
    return format_decimal(100 * probability, 0)
