from contextlib import ExitStack

import pytest
import stamina

from gastrorisk.demo.server import start_server, upload_resources
from gastrorisk.fhir.client import FhirClient
from gastrorisk.settings import SourceSettings


@pytest.fixture(scope="package")
def base_url():
    """The base URL of a shared server with the patients p0 to p29. No test modifies it."""
    with start_server() as url:
        patients = ({"resourceType": "Patient", "id": f"p{index}"} for index in range(30))
        upload_resources(url, patients)
        yield url


@pytest.fixture
def open_client():
    """A factory of clients that retry without delays."""
    with ExitStack() as stack:
        stack.enter_context(stamina.set_testing(True, attempts=20, cap=True))

        def create_client(address, transport=None, **overrides):
            settings = SourceSettings(address=address, requests_per_second=10_000, **overrides)
            return stack.enter_context(FhirClient(settings, "source", transport))

        yield create_client
