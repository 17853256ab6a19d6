import httpx
import pytest

from gastrorisk.errors import ServerError
from gastrorisk.fhir.bulk_export import BulkExportClient
from gastrorisk.fhir.errors import ExportFailedError, ExportRejectedError

BASE_URL = "https://fhir.invalid/r4"
STATUS_URL = f"{BASE_URL}/status"
STORAGE_ORIGIN = "https://storage.invalid"
MANIFEST = {"transactionTime": "2026-01-01T00:00:00Z", "output": []}


def make_outcome(code):
    return {"resourceType": "OperationOutcome", "issue": [{"severity": "error", "code": code}]}


def make_streamed_response(body):
    return httpx.Response(200, stream=httpx.ByteStream(httpx.Response(200, json=body).content))


def raise_network_error():
    raise httpx.ReadError("injected")


@pytest.fixture
def delays(monkeypatch):
    recorded_delays = []
    monkeypatch.setattr("time.sleep", recorded_delays.append)
    return recorded_delays


@pytest.fixture
def open_export_client(open_client, delays):
    def create_client(respond, **overrides):
        client = open_client(BASE_URL, httpx.MockTransport(respond), export="Group/g", **overrides)
        return BulkExportClient(client, client.endpoint)

    return create_client


@pytest.mark.parametrize(
    "make_failure",
    [
        lambda: httpx.Response(503),
        lambda: httpx.Response(429),
        lambda: httpx.Response(500, json=make_outcome("transient")),
        raise_network_error,
    ],
    ids=["503", "429", "transient 500", "network"],
)
def test_export_survives_more_transient_errors_than_attempts(open_export_client, make_failure):
    failures = [make_failure] * 30
    export_client = open_export_client(
        lambda _: failures.pop()() if failures else httpx.Response(200, json=MANIFEST)
    )
    assert export_client.wait_for_manifest(STATUS_URL).transaction_time.year == 2026


def test_polling_honours_long_retry_after(open_export_client, delays):
    responses = [
        httpx.Response(200, json=MANIFEST),
        httpx.Response(429, headers={"Retry-After": "600"}),
    ]
    open_export_client(lambda _: responses.pop()).wait_for_manifest(STATUS_URL)
    assert max(delays) == 600


@pytest.mark.parametrize("status_code", [404, 410, 500])
def test_lost_export_is_reported_as_failed(open_export_client, status_code):
    response = httpx.Response(status_code, json=make_outcome("exception"))
    with pytest.raises(ExportFailedError, match=f"HTTP {status_code}"):
        open_export_client(lambda _: response).wait_for_manifest(STATUS_URL)


@pytest.mark.parametrize(("status_code", "expected_message"), [(403, "AsyncJob"), (503, "resumes")])
def test_unavailable_export_stays_resumable(open_export_client, status_code, expected_message):
    export_client = open_export_client(
        lambda _: httpx.Response(status_code), export_wait_minutes=0.0001
    )
    with pytest.raises(ServerError, match=expected_message) as error:
        export_client.wait_for_manifest(STATUS_URL)
    assert not isinstance(error.value, ExportFailedError)


@pytest.mark.parametrize("key", ["error", "outcome"])
def test_error_file_fails_export(open_export_client, tmp_path, key):
    def respond(request):
        if request.url == STATUS_URL:
            return httpx.Response(200, json=MANIFEST | {key: [{"url": f"{BASE_URL}/errors"}]})
        return make_streamed_response(make_outcome("exception"))

    export_client = open_export_client(respond)
    with pytest.raises(ExportFailedError, match="lists errors"):
        export_client.download_files(export_client.wait_for_manifest(STATUS_URL), tmp_path)


def test_group_export_is_organized_by_patient_if_required(open_export_client):
    def respond(request):
        is_organized = request.url.params.get("organizeOutputBy") == "Patient"
        return httpx.Response(202 if is_organized else 400, headers={"Content-Location": "/status"})

    assert open_export_client(respond).start_export(["Patient"]).endswith("/status")


@pytest.mark.parametrize(
    ("status_code", "error_type"), [(400, ExportRejectedError), (429, ServerError)]
)
def test_refused_kickoff_mentions_export_limits(open_export_client, status_code, error_type):
    with pytest.raises(error_type, match="one export at a time, or one per day"):
        open_export_client(lambda _: httpx.Response(status_code)).start_export(["Patient"])


def test_storage_service_gets_its_own_credentials(open_export_client, tmp_path, monkeypatch):
    def respond(request):
        if request.url == STATUS_URL:
            assert request.headers["authorization"] == "Bearer server-token"
            return httpx.Response(200, json=MANIFEST | {"output": [{"url": f"{STORAGE_ORIGIN}/1"}]})
        headers = request.headers.get("authorization"), request.headers.get("x-version")
        is_authorized = headers == ("Bearer storage-token", "2")
        return make_streamed_response({"id": "a"}) if is_authorized else httpx.Response(403)

    def download_export(**overrides):
        auth = {"method": "bearer", "secret_env": "SERVER_TOKEN"}
        client = open_export_client(respond, auth=auth, export_hosts=[STORAGE_ORIGIN], **overrides)
        return client.download_files(client.wait_for_manifest(STATUS_URL), tmp_path)

    monkeypatch.setenv("SERVER_TOKEN", "server-token")
    monkeypatch.setenv("STORAGE_TOKEN", "storage-token")
    with pytest.raises(ServerError, match="set export_auth") as error:
        download_export()
    assert not isinstance(error.value, ExportFailedError)
    export_auth = {"method": "bearer", "secret_env": "STORAGE_TOKEN"}
    assert download_export(export_auth=export_auth, export_headers={"X-Version": "2"}) == 1
