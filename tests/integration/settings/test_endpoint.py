import pytest
from pydantic import ValidationError

from gastrorisk.settings import SourceSettings

BEARER_AUTH = {"method": "bearer", "secret_env": "TOKEN"}
OAUTH_AUTH = {"method": "client-credentials", "client_id": "job", "secret_env": "SECRET"}
HTTPS_URL = "https://fhir.example.org/r4"


@pytest.mark.parametrize(
    "address", [HTTPS_URL, "http://localhost:8080", "http://127.0.0.1/r4", "http://[::1]/r4"]
)
def test_auth_is_accepted_for_https_or_loopback_address(address):
    assert SourceSettings(address=address, auth=BEARER_AUTH).auth.method == "bearer"


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"address": "http://fhir.example.org", "auth": BEARER_AUTH}, "plain HTTP"),
        ({"address": "http://localhost.example.org", "auth": BEARER_AUTH}, "plain HTTP"),
        ({"auth": OAUTH_AUTH | {"token_url": "http://login.example.org"}}, "plain HTTP"),
        ({"address": "https://job:canary@fhir.example.org"}, "must not contain a user name"),
        ({"address": f"{HTTPS_URL}?key=canary"}, "remove the query"),
        ({"address": "ftp://fhir.example.org"}, "not an HTTP URL"),
        ({"address": "https://fhir.example.org:canary"}, "not an HTTP URL"),
        ({"auth": {"method": "bearer", "secret_env": "canary.token"}}, "name of an environment"),
        ({"auth": {"method": "bearer"}}, "either secret_env"),
        ({"auth": {"method": "smart", "secret_env": "KEY"}}, "requires client_id"),
        ({"auth": {"method": "basic", "secret_env": "KEY"}}, "requires user"),
        ({"auth": {"method": "aws", "secret_env": "KEY"}}, "requires region"),
        ({"headers": {"X-Key": "canary\r\nHost: other"}}, "on one line"),
        ({"headers": {"authorization": "canary"}}, "sets the header authorization itself"),
        ({"export_auth": OAUTH_AUTH}, "requires token_url"),
        ({"export_auth": OAUTH_AUTH | {"token_url": "http://login.example.org"}}, "use https"),
        ({"certificate_key_file": "key.pem"}, "requires certificate_file"),
        ({"export": "Patient"}, "Group/"),
        ({"export": "Group/a?b"}, "Group/"),
        ({"report_searches": ["category="]}, "not a search"),
        ({"skip_types": ["Condition"]}, "Procedure"),
    ],
)
def test_invalid_settings_raise_without_quoting_input(overrides, expected_message):
    with pytest.raises(ValidationError, match=expected_message) as error:
        SourceSettings(**{"address": HTTPS_URL, **overrides})
    assert "canary" not in str(error.value)
