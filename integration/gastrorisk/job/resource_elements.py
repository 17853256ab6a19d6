"""Reads values back from written resources. A person may have edited any Flag given here."""

from collections.abc import Iterator

from gastrorisk.domain.identifiers import CHECKSUM_SYSTEM, FINDING_SYSTEM, RETRACTION_SYSTEM
from gastrorisk.domain.resources import ACTIVE, ENTERED_IN_ERROR, OutputResourceType, Resource
from gastrorisk.domain.triage import Priority
from gastrorisk_mapping import ExamFinding, parse_literal_reference
from gastrorisk_models.schema import ModelName, Risk

FLAG_DETAIL_EXTENSION = "http://hl7.org/fhir/StructureDefinition/flag-detail"
FLAG_PRIORITY_EXTENSION = "http://hl7.org/fhir/StructureDefinition/flag-priority"
FLAG_PRIORITY_CODES = {Priority.URGENT: "PH", Priority.SOON: "PM", Priority.ROUTINE: "PL"}
# Precedes the reviewer's name in `Flag.author.display`.
REVIEWER_SEPARATOR = "; reviewed by "

_PRIORITIES_BY_CODE = {code: priority for priority, code in FLAG_PRIORITY_CODES.items()}


def get_model_name(body: Resource) -> ModelName:
    """Return the model of a RiskAssessment or a Flag."""
    concept = body["code" if body["resourceType"] == OutputResourceType.FLAG else "method"]
    return ModelName(concept["coding"][0]["code"])


def get_basis(body: Resource) -> list[str]:
    """Return the inputs of a RiskAssessment, or the index event of a Flag that has none."""
    if body["resourceType"] != OutputResourceType.FLAG:
        return list(map(to_relative_reference, body["basis"]))
    return [] if has_risk_assessment(body) else [_get_detail_reference(body)]


def get_subject(body: Resource) -> str | None:
    return to_relative_reference(body.get("subject", {})) or None


def get_risk(risk_assessment: Resource | None) -> Risk | None:
    """Return the predicted risk, or None if the resource is absent, deleted or withdrawn."""
    if not risk_assessment or risk_assessment["status"] == ENTERED_IN_ERROR:
        return None
    return Risk(risk_assessment["prediction"][0]["qualitativeRisk"]["coding"][0]["code"])


def get_probability(risk_assessment: Resource) -> float | None:
    """Return the stated probability as a fraction."""
    percent = risk_assessment["prediction"][0].get("probabilityDecimal")
    return None if percent is None else round(float(percent) / 100, 3)


def is_active(flag: Resource | None) -> bool:
    return flag is not None and flag.get("status") == ACTIVE


def has_risk_assessment(flag: Resource) -> bool:
    """Return False if the detail of `flag` is its index event."""
    reference = _get_detail_reference(flag)
    return not reference or reference.startswith(f"{OutputResourceType.RISK_ASSESSMENT}/")


def get_priority(flag: Resource) -> Priority | None:
    """Return None for a Flag of format 1."""
    for extension in _iter_extensions(flag, FLAG_PRIORITY_EXTENSION):
        for coding in extension.get("valueCodeableConcept", {}).get("coding", []):
            return _PRIORITIES_BY_CODE.get(coding.get("code"))
    return None


def get_findings(flag: Resource) -> set[ExamFinding]:
    codings = flag.get("code", {}).get("coding", [])
    codes = (coding.get("code") for coding in codings if coding.get("system") == FINDING_SYSTEM)
    return {ExamFinding(code) for code in codes if code in ExamFinding}


def get_reviewer(flag: Resource) -> str | None:
    display: str = flag.get("author", {}).get("display", "")
    return display.partition(REVIEWER_SEPARATOR)[2] or None


def select_planning_elements(body: Resource) -> Resource:
    """Return only what planning reads of an edited resource, since an edit may name the patient."""
    if not body:
        return body
    selected: Resource = {"resourceType": body["resourceType"], "status": body.get("status")}
    selected["identifier"] = [
        {"system": item["system"], "value": item.get("value")}
        for item in body.get("identifier", [])
        if item.get("system") in (CHECKSUM_SYSTEM, RETRACTION_SYSTEM)
    ]
    if (subject := get_subject(body)) and subject.startswith("Patient/"):
        selected["subject"] = {"reference": subject}
    if priority := get_priority(body):
        concept = {"coding": [{"code": FLAG_PRIORITY_CODES[priority]}]}
        selected["extension"] = [{"url": FLAG_PRIORITY_EXTENSION, "valueCodeableConcept": concept}]
    codings = [{"system": FINDING_SYSTEM, "code": str(code)} for code in sorted(get_findings(body))]
    return selected | {"code": {"coding": codings}}


def to_relative_reference(reference: Resource) -> str:
    """Return `Type/id` for a Reference in any style that is written, else its text unchanged."""
    text: str = reference.get("reference") or reference.get("identifier", {}).get("value", "")
    parsed = parse_literal_reference(text)
    return parsed.relative_reference if parsed else text


def _get_detail_reference(flag: Resource) -> str:
    detail = next(_iter_extensions(flag, FLAG_DETAIL_EXTENSION), {})
    return to_relative_reference(detail.get("valueReference", {}))


def _iter_extensions(body: Resource, url: str) -> Iterator[Resource]:
    return (extension for extension in body.get("extension", []) if extension.get("url") == url)
