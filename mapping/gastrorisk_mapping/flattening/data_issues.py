"""Describes why a resource is invalid and which patient it belongs to, without quoting it."""

import re

import msgspec

from gastrorisk_mapping.fhir.references import ReferenceResolver
from gastrorisk_mapping.fhir.resources import HEADER_DECODER, SubjectElement
from gastrorisk_mapping.limits import MAX_NESTING_DEPTH
from gastrorisk_mapping.schema import DataIssue
from gastrorisk_models.errors import InputError

# Malformed JSON often still contains the resource's type, id and subject.
_RESOURCE_TYPE = re.compile(rb'"resourceType"\s*:\s*"([A-Za-z]{1,64})"')
_RESOURCE_ID = re.compile(rb'"id"\s*:\s*"([\w.-]{1,256})"')
_SUBJECT = re.compile(rb'"(?:subject|patient)"\s*:[^}]{0,400}?"([^"]{0,200}[/:][\w.-]{1,256})"')
_SUBJECT_DECODER = msgspec.json.Decoder(SubjectElement)
_LOGGABLE_REFERENCE = re.compile(r"[A-Za-z]{1,64}/[\w.-]{1,256}", re.ASCII)


class InvalidResourceError(InputError):
    """A resource is valid JSON but cannot be used."""


def build_data_issues(
    location: str, error: Exception, data: bytes, resolver: ReferenceResolver
) -> list[DataIssue]:
    """Return one issue for each patient that `data` references; a Bundle may have many."""
    resource = _find_resource_reference(data)
    subjects = (subject.decode(errors="replace") for subject in set(_SUBJECT.findall(data)))
    references = {resource or "", *(resolver.resolve_url(url, "Patient") for url in subjects)}
    patients = sorted(
        reference
        for reference in references
        if reference.startswith("Patient/") and _LOGGABLE_REFERENCE.fullmatch(reference)
    )
    message = _describe_error(error)
    issues = [DataIssue(location, message, resource, patient) for patient in patients]
    return issues or [DataIssue(location, message, resource, _find_non_patient_subject(data))]


def _find_non_patient_subject(data: bytes) -> str | None:
    """Return the subject of `data` if it is a Location or a Device, and so not a patient."""
    try:
        subject = _SUBJECT_DECODER.decode(data).subject
    except ValueError, RecursionError:
        return None
    reference = (subject.reference if subject else None) or ""
    is_loggable = _LOGGABLE_REFERENCE.fullmatch(reference)
    return reference if is_loggable and reference.startswith(("Location/", "Device/")) else None


def _describe_error(error: Exception) -> str:
    """Return a message without patient data: msgspec reports types and paths, never values."""
    match error:
        case InvalidResourceError():
            cause = str(error)
        case msgspec.ValidationError():
            cause = f"not a valid FHIR R4 resource ({error})"
        case msgspec.DecodeError() if "trailing characters" in str(error):
            cause = "more follows the resource, where a line feed should end it"
        case msgspec.DecodeError():
            cause = f"not valid JSON ({str(error).removeprefix('JSON is malformed: ')})"
        case RecursionError():
            cause = f"nested deeper than the limit of {MAX_NESTING_DEPTH} levels"
        case _:
            cause = "a number or a character is out of range"
    return f"{cause}; correct it or export it again"


def _find_resource_reference(data: bytes) -> str | None:
    try:
        header = HEADER_DECODER.decode(data)
        reference = f"{header.resource_type or ''}/{header.id or ''}"
    except ValueError, RecursionError:
        matches = (pattern.search(data) for pattern in (_RESOURCE_TYPE, _RESOURCE_ID))
        reference = "/".join(match[1].decode() for match in matches if match)
    if _LOGGABLE_REFERENCE.fullmatch(reference) and not reference.startswith("Bundle/"):
        return reference
    return None
