"""The settings together with the mapping and models that they specify."""

from typing import NamedTuple, Self

from gastrorisk import __version__
from gastrorisk.domain.identifiers import hash_bytes
from gastrorisk.domain.runs import Configuration
from gastrorisk.runtime.model_registry import ModelRegistry
from gastrorisk.settings import MappingSettings, Settings
from gastrorisk.tabular.triage_table import load_triage_policy

# These import polars, which is slow and which `status` usually does not need.
lazy from gastrorisk.tabular import read_table
lazy from gastrorisk_mapping import CODE_TABLE_COLUMNS, REQUIRED_CODE_TABLE_COLUMNS, Mapping


class Fingerprints(NamedTuple):
    """The fingerprints of the mapping and of the triage policy. Stored as an array."""

    mapping: str
    triage: str


# Not a dataclass, which would evaluate the `Mapping` annotation and so import it eagerly.
class RunContext:
    def __init__(self, settings: Settings, mapping: Mapping, models: ModelRegistry) -> None:
        self.settings = settings
        self.mapping = mapping
        self.models = models
        self.manifests = models.manifests
        self.triage_policy = load_triage_policy(settings.worklist.policy)

    @classmethod
    def load(cls, settings: Settings) -> Self:
        return cls(settings, load_mapping(settings.mapping), load_enabled_models(settings))

    @property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints(self.mapping.fingerprint, self.triage_policy.fingerprint)

    @property
    def configuration(self) -> Configuration:
        return build_configuration(self.settings, self.models, self.fingerprints)


def load_mapping(settings: MappingSettings) -> Mapping:
    """Return the bundled mapping, extended with the site's code table and phrase directory."""
    if settings.codes is None:
        return Mapping.load(None, settings.phrases, charset=settings.charset)
    code_table = read_table(settings.codes, CODE_TABLE_COLUMNS, REQUIRED_CODE_TABLE_COLUMNS)
    return Mapping.load(
        code_table, settings.phrases, code_table_name=str(settings.codes), charset=settings.charset
    )


def load_enabled_models(settings: Settings) -> ModelRegistry:
    """Return the models that `models.use` lists."""
    return ModelRegistry.load(settings.models, settings.models.use)


def load_fingerprints(settings: Settings) -> Fingerprints:
    triage_policy = load_triage_policy(settings.worklist.policy)
    return Fingerprints(load_mapping(settings.mapping).fingerprint, triage_policy.fingerprint)


def build_configuration(
    settings: Settings, models: ModelRegistry, fingerprints: Fingerprints
) -> Configuration:
    return Configuration(
        environment=settings.environment,
        source_address=settings.source.address,
        destination_address=settings.destination.address,
        model_fingerprints={
            model_name: manifest.fingerprint for model_name, manifest in models.manifests.items()
        },
        mapping_fingerprint=fingerprints.mapping,
        triage_fingerprint=fingerprints.triage,
    )


def hash_site_files(settings: Settings) -> str:
    """Return a hash that changes whenever `load_fingerprints` may, and is much faster."""
    mapping = settings.mapping
    paths = [path for path in (mapping.codes, settings.worklist.policy) if path]
    if mapping.phrases:
        paths += sorted(mapping.phrases.rglob("*"))
    contents = [bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in paths]
    return hash_bytes(b"\0".join([__version__.encode(), mapping.charset.encode(), *contents]))
