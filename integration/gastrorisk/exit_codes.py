"""Process exit codes. The numbers are documented, and the audit log stores each run's."""

from enum import IntEnum

from gastrorisk.errors import ConfigurationError, InputError, StateLockedError


class ExitCode(IntEnum):
    SUCCESS = 0
    FAILURE = 1
    USAGE_ERROR = 2
    PARTIAL_SUCCESS = 3
    SAFETY_LIMIT_EXCEEDED = 4
    LOCKED = 5


def get_exit_code(error: BaseException) -> ExitCode:
    match error:
        case ConfigurationError() | InputError():
            return ExitCode.USAGE_ERROR
        case StateLockedError():
            return ExitCode.LOCKED
    return ExitCode.FAILURE
