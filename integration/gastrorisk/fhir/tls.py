"""TLS configuration: trusted certificate authorities and the client certificate."""

import ssl

from gastrorisk.errors import ConfigurationError
from gastrorisk.settings import EndpointSettings


def create_ssl_context(endpoint: EndpointSettings, settings_path: str) -> ssl.SSLContext:
    """Return a context that trusts the system's authorities and those in `endpoint.ca_file`."""
    context = ssl.create_default_context()
    if endpoint.ca_file:
        # A private authority often lacks extensions that RFC 5280 requires, such as key usage.
        # Signatures, validity and the host name are still verified.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        try:
            context.load_verify_locations(endpoint.ca_file)
        except OSError:
            raise ConfigurationError(
                f"{settings_path}.ca_file: cannot use {endpoint.ca_file}; it must be a readable "
                "file that contains the authority's certificate in PEM format"
            ) from None
    if endpoint.certificate_file:
        try:
            # Without a password argument, OpenSSL would prompt for one.
            context.load_cert_chain(
                endpoint.certificate_file, endpoint.certificate_key_file, password=""
            )
        except OSError:
            raise ConfigurationError(
                f"{settings_path}.certificate_file: cannot use {endpoint.certificate_file}; it "
                "must be a readable PEM file, with its unencrypted key in it or in "
                "certificate_key_file"
            ) from None
    return context


def describe_tls_error(error: BaseException | None) -> str | None:
    """Return the cause and the fix if a permanent TLS failure caused `error`; otherwise None."""
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message}); "
            "check the host name, and set ca_file for a private authority"
        )
    reason = getattr(error, "reason", None) or ""
    if "CERTIFICATE" in reason or "UNKNOWN_CA" in reason:
        return "it requires a client certificate that it trusts; check certificate_file"
    if "VERSION" in reason or "HANDSHAKE" in reason:
        return f"TLS failed ({reason}); check the port, and whether it serves https://"
    return None
