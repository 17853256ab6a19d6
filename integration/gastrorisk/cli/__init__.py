"""The command line: argument parsing and printing.

Command modules import their work lazily, so that `--help` and `status` load no large library.
"""

import atexit
import gc
import signal
import sys
from importlib import import_module
from io import TextIOWrapper

from gastrorisk.cli.app import GlobalOptions, app
from gastrorisk.errors import describe_exception, format_redacted_traceback
from gastrorisk.exit_codes import get_exit_code
from gastrorisk.garbage_collection import configure_gc_threshold

# Each module registers its commands on import, and `--help` lists them in this order.
_JOB_MODULES = (
    *("demo", "init", "jwks", "doctor", "validate", "run", "approve", "status"),
    *("worklist", "review", "explain", "audit"),
)
_DATA_MODULES = ("features", "replay", "sample", "score", "train", "evaluate", "form")
for _module_name in (*_JOB_MODULES, *_DATA_MODULES):
    import_module(f"{__name__}.{_module_name}")


def main(arguments: list[str] | None = None) -> None:
    configure_gc_threshold()
    atexit.register(gc.freeze)  # avoids a final collection over all of torch's objects
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that `finally` blocks run
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = GlobalOptions()
    try:
        app(arguments, prog_name="gastrorisk", obj=options)
    except Exception as error:
        if options.debug:
            print(format_redacted_traceback(error), file=sys.stderr)
        print(f"error: {describe_exception(error)}", file=sys.stderr)
        sys.exit(get_exit_code(error))
