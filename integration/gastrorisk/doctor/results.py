"""The result of a check."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from gastrorisk.errors import GastroriskError


class Severity(StrEnum):
    """The values are printed and documented."""

    OK = "ok"
    WARNING = "gap"  # A run succeeds, but an operator should review the result.
    FAILURE = "FAIL"  # A run fails.


@dataclass(frozen=True)
class CheckResult:
    """One line of `doctor`'s output.

    Attributes:
        message: For a warning or a failure, it includes the fix.
        error: The exception that ended the check, if any. It determines the exit code.
    """

    severity: Severity
    message: str
    error: GastroriskError | None = None


type CheckResults = Iterator[CheckResult]


def report_ok(message: str) -> CheckResult:
    return CheckResult(Severity.OK, message)


def report_warning(message: str) -> CheckResult:
    return CheckResult(Severity.WARNING, message)


def report_failure(message: str) -> CheckResult:
    return CheckResult(Severity.FAILURE, message)


def catch_check_errors(results: Iterable[CheckResult]) -> CheckResults:
    """Yield `results`, ending with a failure if they raise, so that other checks continue."""
    try:
        yield from results
    except GastroriskError as error:
        yield CheckResult(Severity.FAILURE, str(error), error)


def join_names(names: Iterable[str]) -> str:
    """Return one or more names in the form "a, b and c"."""
    *leading_names, last_name = names
    return f"{', '.join(leading_names)} and {last_name}" if leading_names else last_name
