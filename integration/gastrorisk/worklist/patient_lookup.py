"""Finds the patient whom a user names by reference, id or MRN."""

from gastrorisk.errors import InputError, ServerError
from gastrorisk.progress import log_warning
from gastrorisk.runtime.context import RunContext
from gastrorisk.sources.factory import open_source
from gastrorisk.state.store import StateStore


def resolve_patient(store: StateStore, context: RunContext, text: str) -> str:
    """Return `Patient/id` for a reference or URL, an MRN, or a bare id.

    Raises:
        InputError: `text` fits no patient, or more than one. The message does not quote it.
    """
    text = text.strip()
    prefix, _, patient_id = text.rpartition("/")
    reference = f"Patient/{patient_id}"
    if patient_id and prefix.rpartition("/")[2].lower() == "patient":
        return reference
    is_bare_id = bool(patient_id) and not prefix
    is_known_id = is_bare_id and bool(store.assessments.list_by_patient(reference))
    patients = _find_by_mrn(context, text, is_optional=is_known_id) if text else set()
    if is_known_id or (is_bare_id and not patients):
        patients.add(reference)
    # After a merge, the MRN also finds the replaced patient, who no longer has assessments.
    assessed = {patient for patient in patients if store.assessments.list_by_patient(patient)}
    match sorted(assessed or patients):
        case []:
            raise InputError("no patient has this MRN; check it, or name the patient as Patient/ID")
        case [patient]:
            return patient
        case candidates:
            raise InputError(f"this id or MRN fits {' and '.join(candidates)}; name one of them")


def _find_by_mrn(context: RunContext, mrn: str, is_optional: bool) -> set[str]:
    try:
        with open_source(context.settings.source, context.mapping) as source:
            return source.find_patients_by_mrn(mrn, context.settings.worklist.mrn_system)
    except ServerError:
        if not is_optional:
            raise
        log_warning("the source cannot be searched by MRN, so the argument is read as an id")
        return set()
