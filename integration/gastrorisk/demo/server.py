"""Runs a third-party FHIR server (sekmet) on loopback, for synthetic patients only.

`python -m gastrorisk.demo.server --port 8090` runs an empty server until it is interrupted.
"""

import argparse
import contextlib
import importlib.util
import itertools
import json
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import httpx

# These belong to the `demo` extra, and only the server process loads them.
lazy import uvicorn
lazy from fastapi import FastAPI
lazy from sekmet.auth.server import build_router as build_auth_router
lazy from sekmet.bulk.server import build_router as build_export_router
lazy from sekmet.config import Settings
lazy from sekmet.context import AppContext
lazy from sekmet.fhir.router import build_router as build_fhir_router
lazy from sekmet.fhir.search_params import PARAMS, SearchParam

from gastrorisk.errors import ConfigurationError, GastroriskError, ServerError

_HOST = "127.0.0.1"
_BUNDLE_SIZE = 500

# Standard search parameters that sekmet lacks, as (name, parameter type, paths, target type).
_COMMON_SEARCH_PARAMETERS = [
    ("subject", "reference", ("subject",)),
    ("patient", "reference", ("subject",), "Patient"),
    ("identifier", "token", ("identifier",)),
]
_EXTRA_SEARCH_PARAMETERS: dict[str, list[tuple[Any, ...]]] = {
    "RiskAssessment": _COMMON_SEARCH_PARAMETERS,
    "QuestionnaireResponse": [
        *_COMMON_SEARCH_PARAMETERS,
        ("authored", "date", ("authored",)),
        ("questionnaire", "uri", ("questionnaire",)),
    ],
    "FamilyMemberHistory": [("patient", "reference", ("patient",))],
}


@contextlib.contextmanager
def start_server(**settings: Any) -> Iterator[str]:
    """Yield the base URL of an empty server, which runs in a subprocess until the block ends.

    Args:
        settings: sekmet settings, such as `server_auth`.
    """
    _require_demo_extra()
    command = [sys.executable, "-m", __name__, "--attached", "--settings", json.dumps(settings)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout
        base_url = process.stdout.readline().strip()
        if not base_url:
            raise ServerError("the demo server did not start; its own message is above")
        yield base_url


def upload_resources(base_url: str, resources: Iterable[dict[str, Any]]) -> None:
    """Store each of `resources` under its own id, in transaction Bundles."""
    entries = map(_make_put_entry, resources)
    with httpx.Client(timeout=120, trust_env=False, headers={"Prefer": "return=minimal"}) as http:
        for batch in itertools.batched(entries, _BUNDLE_SIZE, strict=False):
            bundle = {"resourceType": "Bundle", "type": "transaction", "entry": batch}
            response = http.post(base_url, json=bundle)
            if response.is_error:
                details = response.text[:1000]
                raise ServerError(f"{base_url} rejected synthetic resources: {details}")


def create_application(base_url: str, data_directory: str, settings: dict[str, Any]) -> Any:
    """Return an ASGI application with only the FHIR, SMART and export routes.

    `sekmet serve` is not used, because it would listen on every interface.
    """
    for resource_type, definitions in _EXTRA_SEARCH_PARAMETERS.items():
        for name, *arguments in definitions:
            PARAMS.setdefault(resource_type, {})[name] = SearchParam(name, *arguments)
    context = AppContext(
        Settings(
            base_url=base_url,
            data_dir=data_directory,
            log_inbound=False,
            simulator={"enabled": False, "delay_seconds": 0},
            **settings,
        )
    )
    # Subscriptions and messages would let a client make the server call other hosts.
    context.store.listeners.clear()
    del context.service.operations["*", "$process-message"]
    context.store.query("PRAGMA synchronous=OFF")
    context.store.query("CREATE INDEX IF NOT EXISTS includes ON idx(type,id,param,rtype,rid)")
    application = FastAPI()
    for build_router in (build_auth_router, build_export_router, build_fhir_router):
        application.include_router(build_router(lambda: context))
    return application


def _make_put_entry(resource: dict[str, Any]) -> dict[str, Any]:
    url = f"{resource['resourceType']}/{resource['id']}"
    return {"resource": resource, "request": {"method": "PUT", "url": url}}


def _require_demo_extra() -> None:
    if not importlib.util.find_spec("sekmet"):
        hint = "run `pip install '.[demo]'` in the gastrorisk directory"
        raise ConfigurationError(f"the demo server is not installed; {hint}")


def _run_server(port: int, settings: dict[str, Any], stop_with_parent: bool) -> None:
    _require_demo_extra()
    with (
        socket.create_server((_HOST, port)) as listener,
        tempfile.TemporaryDirectory(prefix="gastrorisk-server-") as data_directory,
    ):
        base_url = f"http://{_HOST}:{listener.getsockname()[1]}/fhir"
        application = create_application(base_url, data_directory, settings)
        config = uvicorn.Config(application, log_level="error", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)

        def stop_on_stdin_close() -> None:
            sys.stdin.read()  # The pipe closes however the parent process exits.
            server.should_exit = True

        if stop_with_parent:
            threading.Thread(target=stop_on_stdin_close, daemon=True).start()
        print(base_url, flush=True)
        server.run([listener])


def main() -> None:
    parser = argparse.ArgumentParser(description="Run an empty FHIR server on loopback.")
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--settings", type=json.loads, default={}, help="sekmet settings, as JSON")
    parser.add_argument("--attached", action="store_true", help="stop when stdin closes")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            _run_server(options.port, options.settings, options.attached)
    except GastroriskError as error:
        sys.exit(f"error: {error}")
    except (OSError, OverflowError) as error:
        sys.exit(f"error: port {options.port}: {error}; choose another with --port")


if __name__ == "__main__":
    main()
