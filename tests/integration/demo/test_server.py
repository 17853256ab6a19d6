import subprocess
import sys

import httpx
import pytest

from gastrorisk.demo.server import start_server, upload_resources
from gastrorisk.errors import ConfigurationError, ServerError

PARENT_SCRIPT = """
from gastrorisk.demo.server import start_server
with start_server() as base_url:
    print(base_url)
    input()
"""


def test_server_serves_uploaded_resources_on_loopback_until_context_exits():
    patients = ({"resourceType": "Patient", "id": f"p{index}"} for index in range(501))
    invalid_patient = {"resourceType": "Patient", "id": "p", "birthDate": "never"}
    with start_server() as base_url:
        upload_resources(base_url, patients)
        assert base_url.startswith("http://127.0.0.1:")
        assert httpx.get(f"{base_url}/Patient?_summary=count").json()["total"] == 501
        with pytest.raises(ServerError, match="rejected"):
            upload_resources(base_url, [invalid_patient])
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{base_url}/metadata")


def test_server_exits_when_parent_is_killed():
    with subprocess.Popen(
        [sys.executable, "-uc", PARENT_SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as parent:
        base_url = parent.stdout.readline().strip()
        assert httpx.get(f"{base_url}/metadata", timeout=30).is_success
        parent.kill()
        # The server inherits this pipe, so it closes only when both processes have exited.
        _, stderr = parent.communicate(timeout=30)
        assert stderr == ""
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{base_url}/metadata")


def test_start_server_raises_install_hint_without_demo_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sekmet", None)
    with pytest.raises(ConfigurationError, match=r"pip install '\.\[demo\]'"), start_server():
        pass
