"""The display names of each model's index events, for reports and terminal output."""

from dataclasses import dataclass

from gastrorisk_models.schema import ModelName


@dataclass(frozen=True)
class ModelLabels:
    """Display texts for one model.

    Attributes:
        title: The heading of the model's section in a report.
        unit_name: The plural noun for what the model scores.
        flag_description: Completes "N% were flagged ...".
    """

    title: str
    unit_name: str
    flag_description: str


MODEL_LABELS = {
    ModelName.LESION: ModelLabels(
        title="Capsule exams",
        unit_name="exams",
        flag_description="for a significant gastric lesion",
    ),
    ModelName.CANCER_RISK: ModelLabels(
        title="Risk questionnaires",
        unit_name="questionnaire sessions",
        flag_description="as high risk of gastric cancer",
    ),
}
