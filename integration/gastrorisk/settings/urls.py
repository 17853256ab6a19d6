"""Validates and classifies the URLs in the settings."""

import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_https(url: str) -> bool:
    return urlsplit(url).scheme == "https"


def is_secure_target(url: str, base_url: str) -> bool:
    """Return True if `url` uses HTTPS, or if both it and the server's `base_url` are loopback."""
    return is_https(url) or (is_loopback(url) and is_loopback(base_url))


def validate_url(url: str) -> str:
    """Return `url`, or raise ValueError. No message quotes it, as it may contain a password."""
    if "@" in url:
        raise ValueError("a URL must not contain a user name or password; set them under `auth`")
    if not _is_http_url(url):
        raise ValueError("not an HTTP URL; write it like https://fhir.example.org/r4")
    if "?" in url or "#" in url:
        raise ValueError("this URL must not contain `?` or `#`; remove the query and the fragment")
    return url


def _is_http_url(url: str) -> bool:
    if not url.isprintable() or " " in url:
        return False
    try:
        parts = urlsplit(url)
        encoded_host = (parts.hostname or "").encode("idna")
        return parts.scheme in ("http", "https") and bool(encoded_host) and parts.port != 0
    except ValueError:
        return False


Url = Annotated[str, AfterValidator(validate_url)]
