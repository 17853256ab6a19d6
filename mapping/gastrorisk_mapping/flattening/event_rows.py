"""The status, time, patient and encounter that the rows of most resource types share."""

from functools import lru_cache

from gastrorisk_mapping.enums import RecordStatus
from gastrorisk_mapping.fhir import resources as fhir
from gastrorisk_mapping.fhir.references import ReferenceResolver
from gastrorisk_mapping.flattening.rows import ResourceRow
from gastrorisk_mapping.terminology.code_systems import normalize_text

_STATUS_CODES = {
    RecordStatus.FINAL: ("final", "amended", "corrected", "appended", "completed", "current"),
    RecordStatus.PENDING: (
        *("registered", "partial", "preliminary", "preparation", "in-progress", "on-hold"),
    ),
    RecordStatus.INVALID: (
        *("cancelled", "entered-in-error", "refuted", "stopped", "not-done", "revoked"),
        "superseded",
    ),
}
_STATUSES_BY_CODE = {code: status for status, codes in _STATUS_CODES.items() for code in codes}


@lru_cache
def parse_status(code: str | None, default: RecordStatus = RecordStatus.UNKNOWN) -> RecordStatus:
    return _STATUSES_BY_CODE.get(normalize_text(code or ""), default)


def build_event_row(
    resolver: ReferenceResolver, event: fhir.Event, status: RecordStatus, time: str | None
) -> ResourceRow:
    resolve_reference = resolver.resolve_reference
    return ResourceRow(
        patient=resolve_reference(event.subject, "Patient"),
        encounter=resolve_reference(event.encounter, "Encounter") if event.encounter else None,
        status=status,
        time=time,
    )


def get_period_time(period: fhir.Period | None, default: str | None = None) -> str | None:
    """Return the start of `period`, or else its end, or else `default`."""
    return (period.start or period.end or default) if period else default
