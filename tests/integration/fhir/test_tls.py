import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from gastrorisk.errors import ConfigurationError, ServerError

CERTIFICATE_AUTHORITY = trustme.CA()


@contextmanager
def start_tls_proxy(
    upstream_url,
    *,
    certificate_host="127.0.0.1",
    require_certificate=False,
    authority=CERTIFICATE_AUTHORITY,
):
    """Yield the URL of a reverse proxy that terminates TLS in front of `upstream_url`."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(certificate_host).configure_cert(context)
    CERTIFICATE_AUTHORITY.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED if require_certificate else ssl.CERT_NONE

    class ProxyHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = httpx.get(upstream_url + self.path, verify=False).content
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class TlsServer(HTTPServer):
        def finish_request(self, request, client_address):
            with context.wrap_socket(
                request.dup(), server_side=True, do_handshake_on_connect=False
            ) as tls_socket:
                with suppress(OSError):
                    tls_socket.do_handshake()
                    ProxyHandler(tls_socket, client_address, self)
                # Closing with unread bytes would reset the connection before the alert arrives.
                with suppress(OSError):
                    while request.recv(4096):
                        pass

    with TlsServer(("127.0.0.1", 0), ProxyHandler) as server:
        thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
        thread.start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


@pytest.fixture
def tls_settings(tmp_path):
    """The settings for the private authority and for a client certificate that it issued."""
    certificate = CERTIFICATE_AUTHORITY.issue_cert("gastrorisk.example.org")
    CERTIFICATE_AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "client.key")
    return {
        "ca_file": tmp_path / "ca.pem",
        "certificate_file": tmp_path / "client.pem",
        "certificate_key_file": tmp_path / "client.key",
    }


def test_private_authority_is_trusted_only_with_ca_file(open_client, base_url, tls_settings):
    with start_tls_proxy(base_url) as proxy_url:
        with pytest.raises(ServerError, match=r"not trusted.*ca_file"):
            open_client(proxy_url).get_capabilities()
        client = open_client(proxy_url, ca_file=tls_settings["ca_file"])
        assert client.get_capabilities().supports_resource_type("Patient")


def test_certificate_for_other_host_is_rejected(open_client, base_url, tls_settings):
    with (
        start_tls_proxy(base_url, certificate_host="other.example.org") as proxy_url,
        pytest.raises(ServerError, match=r"not trusted.*check the host name"),
    ):
        open_client(proxy_url, **tls_settings).get_capabilities()


def test_client_certificate_is_sent_for_mutual_tls(open_client, base_url, tls_settings):
    with start_tls_proxy(base_url, require_certificate=True) as proxy_url:
        with pytest.raises(ServerError, match="requires a client certificate"):
            open_client(proxy_url, ca_file=tls_settings["ca_file"]).get_capabilities()
        client = open_client(proxy_url, **tls_settings)
        assert client.get_capabilities().supports_resource_type("Patient")


def test_https_to_http_port_raises_with_hint(open_client, base_url):
    with pytest.raises(ServerError, match="whether it serves https"):
        open_client(base_url.replace("http:", "https:")).get_capabilities()


@pytest.mark.parametrize("key", ["ca_file", "certificate_file"])
def test_invalid_pem_file_error_names_setting(open_client, base_url, tls_settings, key):
    tls_settings[key].write_text("not a certificate")
    with pytest.raises(ConfigurationError, match=rf"settings\.source\.{key}: cannot use"):
        open_client(base_url, **tls_settings)


def test_private_authority_without_key_usage_is_trusted(open_client, base_url, tmp_path):
    key_pem = CERTIFICATE_AUTHORITY.private_key_pem.bytes()
    original = x509.load_pem_x509_certificate(CERTIFICATE_AUTHORITY.cert_pem.bytes())
    certificate = x509.CertificateBuilder(
        original.issuer,
        original.subject,
        original.public_key(),
        original.serial_number,
        original.not_valid_before_utc.replace(tzinfo=None),
        original.not_valid_after_utc.replace(tzinfo=None),
        [item for item in original.extensions if not isinstance(item.value, x509.KeyUsage)],
    ).sign(serialization.load_pem_private_key(key_pem, None), hashes.SHA256())
    authority = trustme.CA.from_pem(certificate.public_bytes(serialization.Encoding.PEM), key_pem)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with start_tls_proxy(base_url, authority=authority) as proxy_url:
        client = open_client(proxy_url, ca_file=tmp_path / "ca.pem")
        assert client.request("GET", "Patient/p1").json()["id"] == "p1"
