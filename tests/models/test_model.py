import polars as pl
import pytest
import torch

from gastrorisk_models import InputError, ModelName, load, synthetic
from gastrorisk_models.artifacts.manifest import BUNDLED_MODELS_DIRECTORY
from tests.support.cohorts import NORMAL_EXAM, make_feature_frame

parametrize_models = pytest.mark.parametrize("model_name", ModelName)


@parametrize_models
def test_score_of_row_is_independent_of_other_rows(model_name, monkeypatch):
    sex_with_nulls = pl.when(pl.int_range(pl.len()) % 7 > 0).then("sex")
    rows = synthetic.cohort(model_name, 1500, 1).with_columns(sex_with_nulls).with_row_index()
    model = load(model_name)
    expected = model.score(rows)
    monkeypatch.setattr("gastrorisk_models.model._EXPLAIN_BATCH_SIZE", 400)
    shuffled = rows.sample(fraction=1, shuffle=True, seed=0)
    assert model.score(shuffled).sort("index").equals(expected)
    assert pl.concat(model.score(rows[index]) for index in range(8)).equals(expected.head(8))
    assert model.score(rows, explain=False).equals(expected.drop("reasons", "rationale"))


@parametrize_models
def test_score_returns_same_schema_for_empty_frame(model_name):
    model, rows = load(model_name), synthetic.cohort(model_name, 3, 1)
    assert model.score(rows.clear()).schema == model.score(rows).schema


def test_score_accepts_booleans_and_synonyms_and_preserves_input_columns():
    frame = make_feature_frame(NORMAL_EXAM).with_columns(
        gastric_ulcer=True, sex=pl.lit("F"), age=50
    )
    scored = load("lesion").score(frame)
    expected = load("lesion").score(make_feature_frame(NORMAL_EXAM | {"gastric_ulcer": "yes"}))
    assert scored.select(frame.columns).equals(frame)
    assert scored.drop(frame.columns).equals(expected.drop(frame.columns))


def test_load_rejects_unknown_model_name():
    with pytest.raises(InputError, match="choose lesion or cancer-risk"):
        load("cancer_risk")


def test_score_rejects_missing_column():
    with pytest.raises(InputError, match="missing columns: age"):
        load("lesion").score(make_feature_frame(NORMAL_EXAM).drop("age"))


def test_score_rejects_lazy_frame():
    with pytest.raises(TypeError, match="polars DataFrame, not LazyFrame"):
        load("lesion").score(make_feature_frame(NORMAL_EXAM).lazy())


def test_load_and_score_preserve_torch_thread_count_and_random_state():
    thread_count, random_state = torch.get_num_threads(), torch.get_rng_state()
    load("lesion").score(make_feature_frame(NORMAL_EXAM))
    assert torch.get_num_threads() == thread_count
    assert torch.get_rng_state().equal(random_state)


@parametrize_models
def test_save_reproduces_bundled_files(model_name, tmp_path):
    """Pins the manifest keys and the tensor names, and checks that the bundled card is current."""
    load(model_name).save(tmp_path)
    bundled_directory = BUNDLED_MODELS_DIRECTORY / model_name
    for file_name in ("manifest.json", "weights.safetensors"):
        assert (tmp_path / file_name).read_bytes() == (bundled_directory / file_name).read_bytes()
    expected_card = (bundled_directory / "card.md").read_text(encoding="utf-8")
    assert (tmp_path / "card.md").read_text(encoding="utf-8") == expected_card


@parametrize_models
def test_from_tensors_rejects_missing_and_unknown_names(model_name):
    scorer = load(model_name).scorer
    tensors = scorer.to_tensors()
    with pytest.raises(KeyError):
        scorer.from_tensors(tensors | {"unknown": torch.zeros(1)})
    tensors.popitem()
    with pytest.raises((KeyError, RuntimeError)):
        scorer.from_tensors(tensors)
