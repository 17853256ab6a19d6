import pytest

from gastrorisk.exit_codes import ExitCode
from tests.support.fhir_builders import ULCER

PATIENT_NAME = "Rosalind Quayle"


@pytest.fixture
def failing_harness(directory_harness, monkeypatch):
    """A job whose scoring raises chained exceptions that quote a patient's name."""

    def raise_chained_error(*arguments, **options):
        try:
            raise KeyError(PATIENT_NAME)
        except KeyError as error:
            raise ValueError(PATIENT_NAME) from error

    monkeypatch.setattr("gastrorisk_models.model.Model.score", raise_chained_error)
    return directory_harness.add_patients(ULCER)


def test_internal_error_omits_message_and_traceback(failing_harness, cli):
    result = cli("run")

    assert result.exit_code == ExitCode.FAILURE
    assert "internal error (ValueError at" in result.stderr
    assert "Traceback" not in result.stderr
    assert PATIENT_NAME not in result.stderr


def test_debug_prints_chained_tracebacks_without_messages(failing_harness, cli):
    result = cli("--debug", "run")

    assert result.exit_code == ExitCode.FAILURE
    assert result.stderr.count("Traceback (most recent call last)") == 2
    assert "in raise_chained_error" in result.stderr
    assert "builtins.KeyError" in result.stderr
    assert PATIENT_NAME not in result.stderr
