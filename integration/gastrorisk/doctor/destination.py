"""Checks whether assessments can be written, as far as is possible without writing one."""

from contextlib import suppress

import httpx

from gastrorisk.destinations.server import select_create_method
from gastrorisk.doctor.configuration import check_directory_writable
from gastrorisk.doctor.connection import PROBE_ID, check_connection
from gastrorisk.doctor.results import (
    CheckResult,
    CheckResults,
    join_names,
    report_failure,
    report_ok,
    report_warning,
)
from gastrorisk.domain.identifiers import IDENTIFIER_SYSTEM, MODEL_SYSTEM
from gastrorisk.domain.resources import OutputResourceType
from gastrorisk.fhir.client import FhirClient
from gastrorisk.fhir.errors import ResourceNotFoundError, ResourceReadError, SearchRejectedError
from gastrorisk.fhir.read import read_resource
from gastrorisk.fhir.scopes import require_scopes
from gastrorisk.fhir.search import search_resources
from gastrorisk.settings import DestinationSettings, Settings

_CREATE_METHOD_DESCRIPTIONS = {
    "update": "with client-assigned ids",
    "conditional": (
        "by conditional update; if it allows that only by identifier, as Google Cloud does, "
        "enable update-as-create (enableUpdateCreate) before the first live run"
    ),
}


def check_destination(settings: Settings, transport: httpx.BaseTransport | None) -> CheckResults:
    if directory := settings.destination.directory:
        yield check_directory_writable(directory, "settings.destination.address")
        return
    with FhirClient(settings.destination, "destination", transport) as client:
        yield from check_connection(client)
        require_scopes(client, OutputResourceType, "rscu")
        yield _check_update_support(client, settings.destination)
        if not client.get_capabilities().supports_batch:
            yield report_warning(
                "it declares no batches, so each resource takes a request; have them enabled"
            )
        yield _check_read_access(client)
        yield _check_search_access(client, settings.destination)
        if settings.source.address != client.base_url:
            yield _check_reference_style(client, settings)


def _check_update_support(client: FhirClient, settings: DestinationSettings) -> CheckResult:
    create_method = select_create_method(client, settings)
    unsupported_types = [
        resource_type
        for resource_type in OutputResourceType
        if not client.get_capabilities().supports_interaction(resource_type, "update")
    ]
    if not unsupported_types:
        return report_ok(
            f"it declares that it accepts {join_names(OutputResourceType)}; "
            f"they are written {_CREATE_METHOD_DESCRIPTIONS[create_method]}"
        )
    message = (
        f"it does not declare that it stores and updates {join_names(unsupported_types)}; have "
        f"that enabled, or set {client.settings_path}.address to another server or a directory"
    )
    return report_failure(message) if settings.method == "auto" else report_warning(message)


def _check_read_access(client: FhirClient) -> CheckResult:
    for resource_type in OutputResourceType:
        try:
            with suppress(ResourceNotFoundError):
                read_resource(client, f"{resource_type}/{PROBE_ID}")
        except ResourceReadError as error:
            return report_failure(f"{resource_type} cannot be read back: {error}")
    return report_ok("written resources can be read back by id")


def _check_search_access(client: FhirClient, settings: DestinationSettings) -> CheckResult:
    for resource_type in OutputResourceType:
        parameters = {"identifier": f"{IDENTIFIER_SYSTEM}|{PROBE_ID}"}
        if resource_type is OutputResourceType.PROVENANCE:
            parameters = {"_tag": f"{MODEL_SYSTEM}|{PROBE_ID}"}
        try:
            search_resources(client, resource_type, parameters)
        except SearchRejectedError as error:
            cause = (
                f"it returns HTTP {error.status_code} for a search for {error.search_description}"
            )
            if select_create_method(client, settings) == "conditional":
                return report_failure(
                    f"{cause}, which conditional updates require; grant the client permission "
                    "for that search, or enable update-as-create on the server"
                )
            # Only these two are listed on every run.
            if resource_type in (OutputResourceType.RISK_ASSESSMENT, OutputResourceType.FLAG):
                return report_warning(
                    f"{cause}, so duplicates and external modifications are detected late; "
                    "have that search enabled"
                )
    return report_ok("written resources can be found by search")


def _check_reference_style(client: FhirClient, settings: Settings) -> CheckResult:
    """Check references to a source at another address than the destination."""
    hint = f'set {client.settings_path}.references = "identifier"'
    if settings.reference_style == "identifier":
        return report_ok("patients are referenced by identifier, so it need not store them")
    if settings.reference_style == "relative":
        return report_warning(
            "references are relative, so it must store the source's resources under the same "
            f"ids; if it does not, {hint}"
        )
    policy = client.get_capabilities().get_reference_policy(OutputResourceType.RISK_ASSESSMENT)
    if not policy or "local" in policy:
        return report_warning(
            "it does not declare that it accepts references to another server; "
            f"if it rejects them, {hint}"
        )
    return report_ok("it declares that it accepts references to another server")
