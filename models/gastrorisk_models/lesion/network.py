"""The three stages combined, with the rule that a documented lesion is always `high`."""

from typing import Self

import polars as pl
import torch
from torch import Tensor, nn

from gastrorisk_models.attribution import compute_ablation_effects, rank_attributions
from gastrorisk_models.exclusion_reasons import InputExclusionReason, get_upstream_exclusion
from gastrorisk_models.lesion.competitive_layer import PROTOTYPE_COUNT, find_best_matching_units
from gastrorisk_models.lesion.rationale import build_rationale
from gastrorisk_models.lesion.textcnn import EMBEDDING_SIZE, TextCNN
from gastrorisk_models.preprocessing.encoding import (
    encode_features,
    has_documented_lesion,
    to_risk_label,
)
from gastrorisk_models.schema import LESION_FEATURES, ModelName
from gastrorisk_models.scorer import SCORE_DECIMALS
from gastrorisk_models.text_expressions import list_missing_features
from gastrorisk_models.torch_execution import apply_in_batches

_FEATURE_NAMES = [feature.name for feature in LESION_FEATURES]

# Name in `weights.safetensors` -> key in `state_dict()`. The names are format 1 and must not
# change.
_STATE_KEYS_BY_TENSOR_NAME = {
    "textcnn.vectors": "textcnn.glove_vectors",
    "textcnn.filters.0": "textcnn.filters.0",
    "textcnn.filters.1": "textcnn.filters.1",
    "textcnn.filters.2": "textcnn.filters.2",
    "textcnn.biases": "textcnn.biases",
    "textcnn.dense.weight": "textcnn.dense.weight",
    "textcnn.dense.bias": "textcnn.dense.bias",
    "classes.weight": "classifier.weight",
    "classes.bias": "classifier.bias",
    "calibration": "calibration",
    "neurons": "prototypes",
    "baseline": "baseline",
}
_TENSOR_NAMES_BY_STATE_KEY = {key: name for name, key in _STATE_KEYS_BY_TENSOR_NAME.items()}


class LesionNetwork(nn.Module):
    """A TextCNN with two heads: a softmax classifier and a competitive layer.

    Attributes:
        calibration: The slope and intercept of the Platt scaling of the classifier's log odds.
        prototypes: The weights of the competitive layer. Index 1 means a significant lesion.
        baseline: The reference input for attribution: female, median age, no findings.
    """

    calibration: Tensor
    prototypes: Tensor
    baseline: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.textcnn = TextCNN()
        self.classifier = nn.Linear(EMBEDDING_SIZE, 2)
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))
        self.register_buffer("prototypes", torch.zeros(PROTOTYPE_COUNT, EMBEDDING_SIZE))
        self.register_buffer("baseline", torch.zeros(len(LESION_FEATURES)))

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> Self:
        """The inverse of `to_tensors`. Raises KeyError or RuntimeError if `tensors` do not fit."""
        # Random initialization must not advance the caller's generator.
        with torch.random.fork_rng(devices=[]):
            network = cls().double()
        network.load_state_dict(
            {_STATE_KEYS_BY_TENSOR_NAME[name]: tensor for name, tensor in tensors.items()}
        )
        return network

    def to_tensors(self) -> dict[str, Tensor]:
        state = self.state_dict()
        return {_TENSOR_NAMES_BY_STATE_KEY[key]: tensor for key, tensor in state.items()}

    def compute_log_odds(self, embeddings: Tensor) -> Tensor:
        """Return the classifier's uncalibrated log odds of a significant lesion."""
        log_odds: Tensor = self.classifier(embeddings).diff()[:, 0]
        return log_odds

    def forward(self, inputs: Tensor) -> Tensor:
        """Return two columns: the calibrated probability and the best matching unit."""
        embeddings = self.textcnn(inputs)
        slope, intercept = self.calibration
        probability = torch.sigmoid(slope * self.compute_log_odds(embeddings) + intercept)
        return torch.stack([probability, find_best_matching_units(self.prototypes, embeddings)], 1)

    def predict_heads(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return `score`, `is_prototype_high` and `is_classifier_high`, without the lesion rule.

        All three are null for a row with a missing feature.
        """
        # Many exams have the same features, so each distinct row is evaluated once.
        features = frame.select(_FEATURE_NAMES)
        distinct_rows = features.unique().drop_nulls()
        outputs = apply_in_batches(self, _encode_inputs(distinct_rows))
        probability, best_matching_unit = outputs.round(decimals=SCORE_DECIMALS).T
        distinct_outputs = distinct_rows.with_columns(
            score=probability.numpy(), is_prototype_high=best_matching_unit.bool().numpy()
        )
        rows = features.join(distinct_outputs, on=_FEATURE_NAMES, how="left", maintain_order="left")
        return rows.select("score", "is_prototype_high", is_classifier_high=pl.col("score") >= 0.5)

    def predict(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Classify an exam as `high` if it documents a lesion or either head predicts one."""
        missing_values_message = InputExclusionReason.MISSING_VALUES.build_message(
            list_missing_features(frame, _FEATURE_NAMES)
        )
        rule_inputs = frame.select(
            has_lesion=pl.lit(has_documented_lesion(frame)),
            exclusion=pl.coalesce(get_upstream_exclusion(frame), missing_values_message),
        )
        has_lesion, is_scorable = pl.col("has_lesion"), pl.col("exclusion").is_null()
        is_classifier_high = pl.col("is_classifier_high")
        is_network_high = is_classifier_high | pl.col("is_prototype_high")
        rows = self.predict_heads(frame).with_columns(rule_inputs)
        return rows.select(
            risk=to_risk_label(has_lesion | pl.when(is_scorable).then(is_network_high)),
            # A low probability next to a documented lesion would be falsely reassuring.
            score=pl.when(is_scorable & (is_classifier_high | ~has_lesion)).then("score"),
            not_scored=pl.when(~has_lesion).then("exclusion"),
        )

    def explain(self, scored: pl.DataFrame) -> pl.DataFrame:
        def compute_probabilities(inputs: Tensor) -> Tensor:
            return apply_in_batches(self, inputs)[:, 0]

        inputs = _encode_inputs(scored)
        effects = compute_ablation_effects(compute_probabilities, inputs, self.baseline)
        # A row without a score was classified by the lesion rule, not by the network.
        effects[scored["score"].is_null().to_torch()] = 0
        explained = scored.with_columns(rank_attributions(scored, LESION_FEATURES, effects))
        return explained.select("reasons", rationale=build_rationale(explained.columns))


def _encode_inputs(frame: pl.DataFrame) -> Tensor:
    return torch.from_numpy(encode_features(frame, ModelName.LESION))
