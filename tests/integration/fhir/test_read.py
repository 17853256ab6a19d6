import base64
import json

import httpx
import pytest

from gastrorisk.fhir.attachments import fetch_attachment
from gastrorisk.fhir.errors import ResourceNotFoundError, ResourceReadError
from gastrorisk.fhir.read import read_resource

ORIGIN = "https://fhir.invalid"
STORAGE_ORIGIN = "https://storage.invalid"
BINARY_URL = f"{ORIGIN}/r4/Binary/b"
CONTENT = "\ufeffGastric ulcer.".encode()
EMPTY_BINARY = {"resourceType": "Binary", "id": "b", "contentType": "text/plain"}


def make_content_response():
    return httpx.Response(200, content=CONTENT, headers={"Content-Type": "text/plain"})


def make_fhir_response(body):
    return httpx.Response(200, json=body, headers={"Content-Type": "application/fhir+json"})


@pytest.fixture
def requests():
    return []


@pytest.fixture
def open_stub_client(open_client, requests, monkeypatch):
    """A factory of clients with credentials, whose every request goes to `respond`."""
    monkeypatch.setenv("FHIR_TOKEN", "canary")

    def create_client(respond, **overrides):
        def handle_request(request):
            requests.append(request)
            return respond(request)

        auth = {"method": "bearer", "secret_env": "FHIR_TOKEN"}
        transport = httpx.MockTransport(handle_request)
        return open_client(
            f"{ORIGIN}/r4", transport, auth=auth, headers={"X-Key": "canary"}, **overrides
        )

    return create_client


def test_only_410_is_a_deletion(open_stub_client):
    assert read_resource(open_stub_client(lambda _: httpx.Response(410)), "Patient/a") is None
    with pytest.raises(ResourceNotFoundError, match="hidden from the client"):
        read_resource(open_stub_client(lambda _: httpx.Response(404)), "Patient/a")


@pytest.mark.parametrize(
    "json_response",
    [
        make_fhir_response(EMPTY_BINARY),
        make_content_response(),
        httpx.Response(302, headers={"Location": "/storage/b"}),
    ],
    ids=["without data", "raw", "redirect"],
)
def test_binary_is_read_as_raw_bytes(open_stub_client, json_response):
    def respond(request):
        return make_content_response() if request.headers["accept"] == "*/*" else json_response

    binary = json.loads(bytes(read_resource(open_stub_client(respond), "Binary/b").json))
    assert binary == EMPTY_BINARY | {"data": base64.b64encode(CONTENT).decode()}


def test_binary_without_content_raises(open_stub_client):
    with pytest.raises(ResourceReadError, match="without content"):
        read_resource(open_stub_client(lambda _: make_fhir_response(EMPTY_BINARY)), "Binary/b")


def test_presigned_url_is_requested_unchanged_and_without_token(open_stub_client, requests):
    url = f"{ORIGIN}/storage/b/1?Expires=1&Signature=a%2Bb%3D"
    client = open_stub_client(lambda _: make_content_response())
    assert fetch_attachment(client, url) == (CONTENT, "text/plain")
    assert [(str(item.url), item.headers.get("authorization")) for item in requests] == [
        (url, None)
    ]


def test_protected_url_at_server_origin_gets_token(open_stub_client):
    def respond(request):
        has_token = "authorization" in request.headers
        return make_content_response() if has_token else httpx.Response(401)

    assert fetch_attachment(open_stub_client(respond), f"{ORIGIN}/files/b").content == CONTENT


@pytest.mark.parametrize("url", [f"{STORAGE_ORIGIN}/b", BINARY_URL], ids=["link", "redirect"])
def test_other_origin_must_be_listed_and_gets_no_credentials(open_stub_client, requests, url):
    def respond(request):
        if request.url == BINARY_URL:
            return httpx.Response(307, headers={"Location": f"{STORAGE_ORIGIN}/b"})
        assert "canary" not in str(request.headers.raw)
        return make_content_response()

    assert fetch_attachment(open_stub_client(respond), url) is None
    assert all(request.url == BINARY_URL for request in requests)
    client = open_stub_client(respond, attachment_hosts=[STORAGE_ORIGIN])
    assert fetch_attachment(client, url).content == CONTENT


def test_refusal_by_other_origin_is_not_retried_with_credentials(open_stub_client, requests):
    client = open_stub_client(lambda _: httpx.Response(403), attachment_hosts=[STORAGE_ORIGIN])
    with pytest.raises(ResourceReadError, match="HTTP 403"):
        fetch_attachment(client, f"{STORAGE_ORIGIN}/b")
    assert len(requests) == 1


@pytest.mark.parametrize("url", ["file:///report.txt", "urn:uuid:1", "http://fhir.invalid/b"])
def test_url_with_other_scheme_is_not_requested(open_stub_client, requests, url):
    assert fetch_attachment(open_stub_client(lambda _: make_content_response()), url) is None
    assert not requests
