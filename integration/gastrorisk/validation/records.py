"""What the state directory keeps of validations: each sample's design, and the last result.

Neither holds report text. Each field name is a stored key and must not change.
"""

import re
from datetime import datetime
from pathlib import Path

import msgspec

from gastrorisk.domain.runs import Configuration
from gastrorisk.errors import InputError, StateError
from gastrorisk.files import write_atomically
from gastrorisk_models.schema import ModelName

SAMPLE_ID_PREFIX = "sample-"

_DIRECTORY_NAME = "validation"
_SUMMARY_FILE_NAME = "last.json"
_SAMPLE_ID_PATTERN = re.compile(rf"{SAMPLE_ID_PREFIX}[0-9a-f]{{1,32}}")


class ReaderVersion(msgspec.Struct, frozen=True):
    """The parts of the configuration that a validation measures."""

    source_address: str
    mapping_fingerprint: str
    model_fingerprint: str | None

    @classmethod
    def from_configuration(cls, configuration: Configuration) -> ReaderVersion:
        model_fingerprint = configuration.model_fingerprints.get(ModelName.LESION)
        return cls(
            configuration.source_address, configuration.mapping_fingerprint, model_fingerprint
        )

    def list_differences(self, other: ReaderVersion) -> list[str]:
        is_different_by_label = {
            "source": self.source_address != other.source_address,
            "mapping": self.mapping_fingerprint != other.mapping_fingerprint,
            "lesion model": self.model_fingerprint != other.model_fingerprint,
        }
        return [label for label, is_different in is_different_by_label.items() if is_different]


class SampledExam(msgspec.Struct, frozen=True):
    """`stratum` is the exam's result when it was drawn, which the sheet does not show."""

    source: str
    patient: str | None
    content_hash: str
    stratum: str


class SampleDesign(msgspec.Struct, frozen=True):
    """A sample in the order of its sheet, and the number of the source's exams in each stratum."""

    sample_id: str
    reader_version: ReaderVersion
    stratum_sizes: dict[str, int]
    exams: list[SampledExam]


class ValidationSummary(msgspec.Struct, frozen=True):
    """The last comparison, as `approve` shows it.

    Attributes:
        is_reader_changed_since_sampling: True if the labels may have been used to tune the reader.
        headlines: The main figures, as text.
    """

    time: datetime
    reader_version: ReaderVersion
    is_reader_changed_since_sampling: bool
    sampled_count: int
    labelled_count: int
    headlines: list[str]


def save_sample_design(state_directory: Path, design: SampleDesign) -> None:
    _write_json(state_directory, f"{design.sample_id}.json", design)


def load_sample_design(state_directory: Path, sample_id: str) -> SampleDesign:
    """Return the design, or raise `InputError`. `sample_id` is user input."""
    is_valid = _SAMPLE_ID_PATTERN.fullmatch(sample_id)
    design = _read_json(state_directory, f"{sample_id}.json", SampleDesign) if is_valid else None
    if design is None:
        raise InputError(
            f"column sample names no sample in {state_directory / _DIRECTORY_NAME}; use a sheet "
            "that `gastrorisk validate --sample` wrote with these settings"
        )
    return design


def save_validation_summary(state_directory: Path, summary: ValidationSummary) -> None:
    _write_json(state_directory, _SUMMARY_FILE_NAME, summary)


def load_validation_summary(state_directory: Path) -> ValidationSummary | None:
    return _read_json(state_directory, _SUMMARY_FILE_NAME, ValidationSummary)


def _write_json(state_directory: Path, file_name: str, value: msgspec.Struct) -> None:
    directory = state_directory / _DIRECTORY_NAME
    try:
        for path in state_directory, directory:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with write_atomically(directory / file_name) as file:
            file.write(msgspec.json.encode(value))
    except OSError as error:
        raise StateError(
            f"{directory}: cannot store the validation ({error.strerror}); "
            "fix the directory or settings.state"
        ) from None


def _read_json[T](state_directory: Path, file_name: str, value_type: type[T]) -> T | None:
    path = state_directory / _DIRECTORY_NAME / file_name
    try:
        return msgspec.json.decode(path.read_bytes(), type=value_type)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise StateError(f"{path}: damaged; restore it from a backup, or delete it") from None
