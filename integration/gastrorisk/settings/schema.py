"""The top level of the settings file, and its sections other than the two endpoints."""

from datetime import date
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

from pydantic import Field, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from gastrorisk.settings.endpoint import DestinationSettings, EndpointSettings, SourceSettings
from gastrorisk.settings.paths import ResolvedPath
from gastrorisk.settings.section import SettingsSection
from gastrorisk_models.schema import ModelName

ENVIRONMENT_PREFIX = "GASTRORISK_"
ENVIRONMENT_DELIMITER = "__"


class ModelSettings(SettingsSection):
    use: frozenset[ModelName] = Field(frozenset(ModelName), min_length=1)
    lesion: ResolvedPath | None = None
    cancer_risk: ResolvedPath | None = Field(None, alias="cancer-risk")

    def get_directory(self, model_name: ModelName) -> Path | None:
        """Return the configured model directory, or None for the bundled model."""
        return self.lesion if model_name is ModelName.LESION else self.cancer_risk


class MappingSettings(SettingsSection):
    codes: ResolvedPath | None = None
    phrases: ResolvedPath | None = None
    charset: str = "utf-8"

    @field_validator("charset")
    @classmethod
    def _validate_charset(cls, charset: str) -> str:
        try:
            "text".encode(charset)
        except LookupError, ValueError:
            raise ValueError('not a character encoding; write it like "gb18030"') from None
        return charset


class WorklistSettings(SettingsSection):
    """`directory` receives the worklist after each run, and `policy` is a site's triage table."""

    directory: ResolvedPath | None = None
    mrn_system: str | None = Field(None, min_length=1)
    policy: ResolvedPath | None = None


class Schedule(SettingsSection):
    cron: str = "0 2 * * *"
    timezone: ZoneInfo = ZoneInfo("UTC")


class Limits(SettingsSection):
    """The `brake_*` keys configure the safety limits."""

    brake_minimum: int = Field(20, ge=1)
    brake_changed_share: float = Field(0.05, gt=0, le=1)
    brake_flagged_ratio: float = Field(2, gt=1)
    source_drop_share: float = Field(0.2, gt=0, le=1)
    stale_after_hours: float = Field(36, gt=0, le=10_000)


class Settings(BaseSettings):
    """The validated settings. Each field name is a documented key."""

    model_config = SettingsConfigDict(
        env_prefix=ENVIRONMENT_PREFIX,
        env_nested_delimiter=ENVIRONMENT_DELIMITER,
        env_ignore_empty=True,
        frozen=True,
        hide_input_in_errors=True,
    )

    format: Literal[1] = 1
    environment: Literal["production", "test"] = "production"
    source_name: str = Field(min_length=1)
    start_date: date | None = None
    state: ResolvedPath = Field(Path("state"), validate_default=True)
    source: SourceSettings
    destination: DestinationSettings
    models: ModelSettings = ModelSettings()
    mapping: MappingSettings = MappingSettings()
    worklist: WorklistSettings = WorklistSettings()
    schedule: Schedule = Schedule()
    limits: Limits = Limits()

    @property
    def reference_style(self) -> Literal["relative", "absolute", "identifier"]:
        """How written resources reference the source's: `destination.references`, resolved."""
        source, destination = self.source, self.destination
        if destination.references != "auto":
            return destination.references
        if source.directory or destination.directory or source.address == destination.address:
            return "relative"
        return "absolute"

    @field_validator("destination")
    @classmethod
    def _reconcile_with_source(
        cls, destination: DestinationSettings, info: ValidationInfo
    ) -> DestinationSettings:
        """Return `destination`, with unset keys copied from a source at the same address."""
        source = info.data.get("source")
        if source is None:
            return destination
        if destination.references == "absolute" and source.directory:
            raise ValueError('references to a directory cannot be absolute; write "identifier"')
        if destination.address != source.address:
            return destination
        unset_keys = EndpointSettings.model_fields.keys() - destination.model_fields_set
        return destination.model_copy(update={key: getattr(source, key) for key in unset_keys})

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Give environment variables precedence over the file, and read no other source."""
        return env_settings, init_settings
