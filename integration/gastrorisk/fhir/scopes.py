"""Checks the SMART scopes that a server granted."""

import re
from collections.abc import Iterable

from gastrorisk.errors import ServerError
from gastrorisk.fhir.client import FhirClient

_SCOPE_PATTERN = re.compile(r"(?:system|user)/(\*|\w+)\.(\*|\w+)(\?\S*)?")
_V2_PERMISSIONS_BY_V1_NAME = {"read": "rs", "write": "cud", "*": "cruds"}


def get_granted_scopes(client: FhirClient) -> str:
    """Return the scopes of the current token, separated by spaces; empty if unknown."""
    if client.credentials is None:
        return ""
    return client.credentials.granted_scopes or ""


def find_denied_types(
    client: FhirClient, resource_types: Iterable[str], permissions: str
) -> list[str]:
    """Return the `resource_types` on which the granted scopes lack some of `permissions`.

    Some servers return no matches, and not 403, for a search outside the scopes. A scope with a
    filter hides records in the same way, so it counts only with `accept_filtered_scopes`. Scopes
    that are not in SMART's syntax, and types that the server does not declare, are not checked.

    Args:
        permissions: SMART v2 letters, a subset of "cruds".
    """
    # The first request obtains the token, so this must precede `get_granted_scopes`.
    declared_types = list(filter(client.get_capabilities().supports_resource_type, resource_types))
    scopes = _SCOPE_PATTERN.findall(get_granted_scopes(client))
    if not scopes:
        return []
    accepts_filter = client.endpoint.auth and client.endpoint.auth.accept_filtered_scopes
    counted_scopes = [
        (scope_type, scope_permissions)
        for scope_type, scope_permissions, query in scopes
        if accepts_filter or not query
    ]
    return [
        resource_type
        for resource_type in declared_types
        if not _get_permissions(counted_scopes, resource_type).issuperset(permissions)
    ]


def require_scopes(client: FhirClient, resource_types: Iterable[str], permissions: str) -> None:
    """Raise `ServerError` if `find_denied_types` finds any."""
    denied_types = find_denied_types(client, resource_types, permissions)
    if not denied_types:
        return
    access = "read and write" if "u" in permissions else "read and search"
    hint = "add them there, and have them granted"
    if "?" in get_granted_scopes(client):
        hint += " without a filter, or set accept_filtered_scopes if the filters hide no record"
    raise ServerError(
        f"{client.settings_path}.auth.scopes: the granted scopes do not let the client "
        f"{access} {', '.join(denied_types)}; {hint}"
    )


def _get_permissions(scopes: Iterable[tuple[str, str]], resource_type: str) -> set[str]:
    return {
        letter
        for scope_type, permissions in scopes
        if scope_type in ("*", resource_type)
        for letter in _V2_PERMISSIONS_BY_V1_NAME.get(permissions, permissions)
    }
