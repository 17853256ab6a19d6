"""Runs the server tests against an empty FHIR server that the test process did not start."""

import json
from contextlib import ExitStack, contextmanager

import pytest

from gastrorisk.fhir.client import FhirClient
from gastrorisk.fhir.search import search_resources
from gastrorisk.settings import SourceSettings
from gastrorisk.settings.urls import is_loopback
from tests.support.server_proxy import start_proxy

# In deletion order: each type precedes the types that it references.
STORED_TYPES = (
    *("Provenance", "Flag", "RiskAssessment", "Device", "DiagnosticReport", "DocumentReference"),
    *("Observation", "QuestionnaireResponse", "Condition", "Procedure", "FamilyMemberHistory"),
    *("ServiceRequest", "Encounter", "Group", "Patient"),
)


class ExternalServer:
    """`accepts_client_ids` is False if the server assigns every id."""

    def __init__(self, client):
        self._client = client
        if any(map(self._list_ids, STORED_TYPES)):
            pytest.exit(f"{client.base_url} is not empty, and the tests delete its content")
        probe = json.dumps({"resourceType": "Patient", "id": "probe"}).encode()
        self.accepts_client_ids = client.request("PUT", "Patient/probe", content=probe).is_success
        # The launcher in tests/hapi adds this operation.
        self._supports_reset = is_loopback(client.base_url) and self._request_reset()
        self._delete_resources()

    @contextmanager
    def open_for_test(self):
        """Yield a base URL that needs no credentials and accepts ids, then empty the server."""
        with ExitStack() as stack:
            stack.callback(self._delete_resources)
            if self.accepts_client_ids and not self._client.credentials:
                yield self._client.base_url
            else:
                yield stack.enter_context(start_proxy(self._client, not self.accepts_client_ids))

    def _list_ids(self, resource_type):
        resources = search_resources(self._client, resource_type, {})
        return [json.loads(bytes(resource))["id"] for resource in resources]

    def _request_reset(self):
        return self._client.request("POST", "$reset").is_success

    def _delete_resources(self):
        if self._supports_reset and self._request_reset():
            return
        for resource_type in STORED_TYPES:
            for resource_id in self._list_ids(resource_type):
                self._client.request("DELETE", f"{resource_type}/{resource_id}").raise_for_status()


@contextmanager
def connect_external_server(base_url, auth_json):
    """`auth_json` is empty, or the keys of an `auth` section as JSON."""
    auth = json.loads(auth_json) if auth_json else None
    settings = SourceSettings(address=base_url, auth=auth, requests_per_second=10_000)
    with FhirClient(settings, "destination") as client:
        yield ExternalServer(client)
