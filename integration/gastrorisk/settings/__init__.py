"""The settings file: schema, loading and template."""

from gastrorisk.settings.endpoint import (
    SKIPPABLE_RESOURCE_TYPES,
    AuthSettings,
    DestinationSettings,
    EndpointSettings,
    SourceSettings,
)
from gastrorisk.settings.loader import (
    DEFAULT_SETTINGS_PATH,
    load_settings,
    load_settings_if_present,
    select_source,
    validate_settings,
)
from gastrorisk.settings.schema import (
    Limits,
    MappingSettings,
    ModelSettings,
    Schedule,
    Settings,
    WorklistSettings,
)

__all__ = [
    "DEFAULT_SETTINGS_PATH",
    "SKIPPABLE_RESOURCE_TYPES",
    "AuthSettings",
    "DestinationSettings",
    "EndpointSettings",
    "Limits",
    "MappingSettings",
    "ModelSettings",
    "Schedule",
    "Settings",
    "SourceSettings",
    "WorklistSettings",
    "load_settings",
    "load_settings_if_present",
    "select_source",
    "validate_settings",
]
