import polars as pl
import pytest

from gastrorisk_models.cancer_risk.ratings import Rating, load_bundled_ratings
from gastrorisk_models.cancer_risk.training import build_map_without_labels, fit_cognitive_map
from gastrorisk_models.schema import Stage
from tests.support.cohorts import compute_accuracy, make_labelled_rows

RATINGS = load_bundled_ratings()
TRAIN_ROWS = make_labelled_rows("cancer-risk", 400, 11)
TEST_ROWS = make_labelled_rows("cancer-risk", 2000, 12)


def test_refinement_compensates_for_uniform_ratings():
    ratings = frozenset(Rating(rating.source, rating.target, "A", "medium") for rating in RATINGS)
    maps_by_stage = fit_cognitive_map(TRAIN_ROWS, ratings).maps_by_stage
    assert compute_accuracy(maps_by_stage[Stage.EXPERT].predict, TEST_ROWS) < 0.7
    assert compute_accuracy(maps_by_stage[Stage.REFINED].predict, TEST_ROWS) > 0.8


def test_stages_preserve_edges_and_signs_with_inverted_labels():
    rows = TRAIN_ROWS.with_columns(pl.col("label").replace({"low": "high", "high": "low"}))
    expert_signs, hebbian_signs, refined_signs = (
        cognitive_map.to_edge_frame().with_columns(pl.col("weight").sign())
        for cognitive_map in fit_cognitive_map(rows, RATINGS).maps_by_stage.values()
    )
    assert expert_signs.equals(hebbian_signs)
    assert expert_signs.equals(refined_signs)


def test_hebbian_stage_is_best_of_grid_that_includes_published_pairs():
    fit = fit_cognitive_map(TRAIN_ROWS, RATINGS)
    published_pairs = {(0.01, 0.97), (0.03, 0.95), (0.045, 0.98), (0.05, 0.96), (0.055, 0.96)}
    assert published_pairs < {(result.eta, result.gamma) for result in fit.grid_results}
    best_accuracy = max(result.training_accuracy for result in fit.grid_results)
    accuracy = compute_accuracy(fit.maps_by_stage[Stage.HEBBIAN].predict, TRAIN_ROWS)
    assert accuracy == pytest.approx(best_accuracy, abs=0.003)


def test_map_without_labels_approximates_published_class_proportions():
    independent_rows = pl.DataFrame(column.shuffle(seed) for seed, column in enumerate(TEST_ROWS))
    risks = build_map_without_labels(RATINGS).predict(independent_rows)["risk"]
    proportions = [(risks == risk).mean() for risk in ("low", "moderate", "high")]
    assert proportions == pytest.approx([74 / 560, 186 / 560, 300 / 560], abs=0.05)
