"""The `[source]` and `[destination]` sections: an address, and how to connect to it."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal, Self, get_args
from urllib.parse import parse_qsl

from pydantic import AfterValidator, Field, StringConstraints, field_validator, model_validator

from gastrorisk.settings.headers import Headers
from gastrorisk.settings.paths import ResolvedPath, resolve_path
from gastrorisk.settings.section import SettingsSection
from gastrorisk.settings.urls import Url, is_secure_target, validate_url

# Skipping any other type could hide a recorded diagnosis, so that a patient appears healthy.
SkippableResourceType = Literal[
    "DocumentReference",
    "Encounter",
    "FamilyMemberHistory",
    "Procedure",
    "QuestionnaireResponse",
    "ServiceRequest",
]
SKIPPABLE_RESOURCE_TYPES = get_args(SkippableResourceType)

# A mistyped server URL must not be accepted as a directory, where no clinician would see a Flag.
_HOST_PATTERN = re.compile(r"https?:|[\w.-]+:\d+(/|$)|\w[\w-]*(\.[\w-]+)+/")
_EXPORT_LEVEL_PATTERN = re.compile(r"system|Group/\w[\w.-]*")


def _normalize_address(url_or_path: str) -> str:
    """Return a URL without trailing slashes, or the absolute path of a directory."""
    if "://" in url_or_path:
        return validate_url(url_or_path.rstrip("/"))
    directory = resolve_path(Path(url_or_path))
    if _HOST_PATTERN.match(url_or_path) and not directory.exists():
        raise ValueError("prefix a server with https://, or a new directory with ./")
    return str(directory)


def _validate_search_query(query: str) -> str:
    parameters = parse_qsl(query, keep_blank_values=True)
    if not parameters or not all(name and value and "?" not in name for name, value in parameters):
        raise ValueError('not a search query; write it like "category=GE" or "code=urn:site|MCCE"')
    return query


def _validate_variable_name(name: str) -> str:
    if not name.isidentifier():
        raise ValueError("expected the name of an environment variable, such as FHIR_SECRET")
    return name


Address = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), AfterValidator(_normalize_address)
]
SearchQuery = Annotated[str, AfterValidator(_validate_search_query)]
AwsName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9-]+$")]
VariableName = Annotated[str, AfterValidator(_validate_variable_name)]


class AuthSettings(SettingsSection):
    """The secret is a private key, client secret, token or password, depending on `method`."""

    method: Literal["smart", "client-credentials", "bearer", "basic", "google", "aws"]
    secret_env: VariableName | None = None
    secret_file: ResolvedPath | None = None
    user: str | None = None
    client_id: str | None = None
    key_id: str | None = None
    token_url: Url | None = None
    scopes: str | None = None
    secret_in: Literal["header", "form"] = "header"
    accept_filtered_scopes: bool = False
    region: AwsName | None = None
    service: AwsName = "healthlake"

    @model_validator(mode="after")
    def _check_required_keys(self) -> Self:
        if (self.secret_env is None) == (self.secret_file is None):
            raise ValueError("set either secret_env (a variable name) or secret_file")
        if self.method in ("smart", "client-credentials") and not self.client_id:
            raise ValueError(f"the method {self.method} requires client_id; add it")
        if self.method == "basic" and not self.user:
            raise ValueError("the method basic requires user; add it")
        if self.method == "aws" and not self.region:
            raise ValueError("the method aws requires region; add it")
        return self


class EndpointSettings(SettingsSection):
    """The keys that `[source]` and `[destination]` have in common."""

    address: Address
    aliases: tuple[Url, ...] = ()
    auth: AuthSettings | None = None
    headers: Headers = Field(default_factory=dict)
    attachment_hosts: tuple[Url, ...] = ()
    ca_file: ResolvedPath | None = None
    certificate_file: ResolvedPath | None = None
    certificate_key_file: ResolvedPath | None = None
    timeout_seconds: float = Field(60, gt=0, le=3600)
    attempts: int = Field(8, ge=1, le=20)
    requests_per_second: float = Field(50, ge=0.01, le=10_000)
    connections: int = Field(4, ge=1, le=32)
    reply_limit_mb: float = Field(64, gt=0, le=4096)
    page_size: int = Field(1000, ge=1, le=10_000)
    values_per_search: int = Field(400, ge=1, le=1000)
    check_total: bool = True

    @property
    def directory(self) -> Path | None:
        """`address` as a path, or None if it is a URL."""
        return None if "://" in self.address else Path(self.address)

    @model_validator(mode="after")
    def _check_transport_security(self) -> Self:
        if self.certificate_key_file and not self.certificate_file:
            raise ValueError("certificate_key_file requires certificate_file; add it")
        if self.auth and not self.directory:
            credential_urls = (self.address, self.auth.token_url or self.address)
            if not all(is_secure_target(url, self.address) for url in credential_urls):
                raise ValueError(
                    "credentials are not sent over plain HTTP to another host; "
                    "use https:// in address and auth.token_url"
                )
        return self


class SourceSettings(EndpointSettings):
    overlap_minutes: float = Field(10, ge=0, le=10_080)
    report_searches: tuple[SearchQuery, ...] = ()
    skip_types: frozenset[SkippableResourceType] = frozenset()
    export: str | None = None
    export_hosts: tuple[Url, ...] = ()
    export_auth: AuthSettings | None = None
    export_headers: Headers = Field(default_factory=dict)
    export_wait_minutes: float = Field(240, gt=0, le=10_080)
    export_max_age_hours: float = Field(36, gt=0, le=10_000)

    @property
    def overlap(self) -> timedelta:
        """The maximum delay between a write's timestamp and its appearance in search results."""
        return timedelta(minutes=self.overlap_minutes)

    @model_validator(mode="after")
    def _check_export_auth(self) -> Self:
        auth = self.export_auth
        if not auth:
            return self
        if auth.method in ("smart", "client-credentials") and not auth.token_url:
            raise ValueError("export_auth requires token_url; add it")
        if auth.token_url and not is_secure_target(auth.token_url, self.address):
            raise ValueError("use https:// in export_auth.token_url")
        return self

    @field_validator("export")
    @classmethod
    def _validate_export_level(cls, level: str) -> str:
        if not _EXPORT_LEVEL_PATTERN.fullmatch(level):
            raise ValueError('write "system", or "Group/" and the id of the group')
        return level


class DestinationSettings(EndpointSettings):
    method: Literal["auto", "update", "conditional"] = "auto"
    batch_size: int = Field(150, ge=1, le=1000)
    references: Literal["auto", "relative", "absolute", "identifier"] = "auto"
