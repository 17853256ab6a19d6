"""The checks that apply to both a source server and a destination server."""

from datetime import UTC, datetime, timedelta

from gastrorisk.doctor.results import CheckResults, report_ok, report_warning
from gastrorisk.fhir.client import FhirClient
from gastrorisk.fhir.scopes import get_granted_scopes
from gastrorisk.settings.urls import is_https, is_loopback

# The clock skew that the lifetime of a signed client assertion allows for.
MAX_CLOCK_SKEW = timedelta(minutes=1)
# An id that no resource has, for requests that test only whether they are permitted. It is a UUID,
# because some servers return 404 for any other id before they check permissions.
PROBE_ID = "00000000-0000-4000-8000-000000000000"


def check_connection(client: FhirClient) -> CheckResults:
    base_url, auth = client.base_url, client.endpoint.auth
    software_name = "".join(filter(str.isprintable, client.get_capabilities().software.name[:60]))
    # The CapabilityStatement is usually public, so it does not show that the credentials work.
    credentials = f"the auth method is {auth.method}" if auth else "no credentials are configured"
    yield report_ok(f"{base_url} is {software_name or 'a server'}, FHIR R4; {credentials}")
    if not is_https(base_url) and not is_loopback(base_url):
        yield report_warning(
            f"records cross the network unencrypted; use https:// in {client.settings_path}.address"
        )
    clock_skew = abs(client.get_server_time() - datetime.now(UTC))
    if clock_skew > MAX_CLOCK_SKEW:
        minutes = clock_skew.total_seconds() / 60
        yield report_warning(
            f"its clock and this machine's differ by {minutes:.0f} min; synchronise them"
        )
    if "?" in get_granted_scopes(client):
        yield report_warning(
            "some granted scopes have a filter, which may hide diagnoses; have it removed"
        )
