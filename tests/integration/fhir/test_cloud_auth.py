"""Every request goes to a mock transport, and opening a socket fails the test."""

import hashlib
import hmac
import json
import logging
import sys

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey

from gastrorisk.errors import ConfigurationError, ServerError
from tests.support.fault_injection import get_search_parameters

TOKEN_URL = "https://login.invalid/token"
RSA_KEY = RSAKey.generate_key(2048)
GOOGLE_AUTH = {"method": "google"}
GOOGLE_KEY = {
    "type": "service_account",
    "client_email": "job@project.invalid",
    "private_key": RSA_KEY.as_pem(private=True).decode(),
    "token_uri": TOKEN_URL,
}
AWS_AUTH = {"method": "aws", "region": "eu-west-2"}
AWS_KEY = {"AccessKeyId": "KEYID", "SecretAccessKey": "canary", "SessionToken": "canary-session"}


@pytest.fixture
def send_searches(open_client, monkeypatch):
    """A function that sends two searches, and returns every request that they caused."""
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("a socket was opened"))

    def send_with_secret(auth, secret, token_response=None, **overrides):
        requests = []

        def handle_request(request):
            requests.append(request)
            token = {"access_token": "token", "expires_in": 3600}
            return token_response or httpx.Response(200, json=token)

        monkeypatch.setenv("KEY", secret if isinstance(secret, str) else json.dumps(secret))
        client = open_client(
            "https://fhir.invalid/r4",
            httpx.MockTransport(handle_request),
            auth=auth | {"secret_env": "KEY"},
            **overrides,
        )
        client.request("GET", "Condition?patient=a,b&code=urn:site%7CX%201")
        client.request("POST", "Condition/_search", content=b"patient=a")
        return requests

    return send_with_secret


def compute_aws_signature(request, method_path_query):
    """Return the signature according to the SigV4 specification, independently of botocore."""
    timestamp = request.headers["x-amz-date"]
    names = sorted(name for name in request.headers if name == "host" or name.startswith("x-amz-"))
    header_lines = "".join(f"{name}:{request.headers[name]}\n" for name in names)
    body_hash = hashlib.sha256(request.content).hexdigest()
    canonical_request = "\n".join([*method_path_query, header_lines, ";".join(names), body_hash])
    scope = [timestamp[:8], "eu-west-2", "healthlake", "aws4_request"]
    request_hash = hashlib.sha256(canonical_request.encode()).hexdigest()
    digest = b"AWS4canary"
    for text in [*scope, "\n".join(["AWS4-HMAC-SHA256", timestamp, "/".join(scope), request_hash])]:
        digest = hmac.digest(digest, text.encode(), "sha256")
    return digest.hex()


@pytest.mark.parametrize(
    ("auth", "secret"), [(AWS_AUTH, AWS_KEY), (AWS_AUTH | {"client_id": "KEYID"}, "canary")]
)
def test_aws_signs_query_body_and_configured_headers(send_searches, caplog, auth, secret):
    caplog.set_level(logging.DEBUG)
    headers = {"x-amz-fhir-history-consistency-level": "strong"}
    get_request, post_request = send_searches(auth, secret, headers=headers)
    for request, method_path_query in [
        (get_request, ["GET", "/r4/Condition", "code=urn%3Asite%7CX%201&patient=a%2Cb"]),
        (post_request, ["POST", "/r4/Condition/_search", ""]),
    ]:
        authorization = request.headers["authorization"]
        assert authorization.startswith("AWS4-HMAC-SHA256 Credential=KEYID/")
        assert authorization.endswith(compute_aws_signature(request, method_path_query))
        assert "x-amz-fhir-history-consistency-level" in authorization
        assert ("x-amz-security-token" in request.headers) == (secret is AWS_KEY)
    assert "patient" not in caplog.text


def test_google_exchanges_signed_assertion_for_cached_token(send_searches):
    token_request, *search_requests = send_searches(GOOGLE_AUTH, GOOGLE_KEY)
    form = get_search_parameters(token_request)
    assert token_request.url == TOKEN_URL
    assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
    claims = jwt.decode(form["assertion"], RSA_KEY).claims
    assert claims["iss"] == "job@project.invalid"
    assert claims["scope"].endswith("/cloud-healthcare")
    assert [item.headers["authorization"] for item in search_requests] == ["Bearer token"] * 2


def test_google_token_error_is_not_quoted(send_searches):
    response = httpx.Response(400, json={"error": "invalid_grant", "error_description": "canary"})
    with pytest.raises(ServerError, match="returned no token") as error:
        send_searches(GOOGLE_AUTH, GOOGLE_KEY, response)
    assert "canary" not in str(error.value)


@pytest.mark.parametrize(
    ("auth", "secret", "expected_message"),
    [
        (AWS_AUTH, "canary", "not an AWS access key"),
        (AWS_AUTH, AWS_KEY | {"SessionToken": "canary\nX: 1"}, "not an AWS access key"),
        (GOOGLE_AUTH, "canary", "not a service account key"),
        (GOOGLE_AUTH, {"type": "external_account", "token_uri": TOKEN_URL}, "not a service"),
        (GOOGLE_AUTH, GOOGLE_KEY | {"private_key": "canary"}, "not a service account key"),
        (GOOGLE_AUTH, GOOGLE_KEY | {"token_uri": "http://login.invalid"}, "https://"),
    ],
)
def test_invalid_key_raises_and_ambient_credentials_are_ignored(
    send_searches, monkeypatch, tmp_path, auth, secret, expected_message
):
    (tmp_path / "key.json").write_text(json.dumps(GOOGLE_KEY))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ambient")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "ambient")
    with pytest.raises(ConfigurationError, match=expected_message) as error:
        send_searches(auth, secret)
    assert "canary" not in str(error.value)


@pytest.mark.parametrize(("auth", "module"), [(AWS_AUTH, "botocore"), (GOOGLE_AUTH, "google.auth")])
def test_missing_extra_is_named(send_searches, monkeypatch, auth, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigurationError, match=f"requires the extra `{auth['method']}`"):
        send_searches(auth, "secret")
