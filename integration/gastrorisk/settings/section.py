"""The base class of every section of the settings file."""

from pydantic import BaseModel, ConfigDict


class SettingsSection(BaseModel):
    """Each field name is a documented key. Errors omit the input, which may be a secret."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)
