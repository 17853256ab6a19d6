"""Builds the FHIR resources of an assessment.

Every text here enters the checksum, so rewording one rewrites the stored resources.
"""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from gastrorisk.domain.assessment import Assessment
from gastrorisk.domain.checksum import CHECKSUM_PLACEHOLDER, compute_checksum
from gastrorisk.domain.identifiers import (
    FINDING_SYSTEM,
    IDENTIFIER_SYSTEM,
    MODEL_SYSTEM,
    SOURCE_RESOURCE_SYSTEM,
    build_resource_id,
)
from gastrorisk.domain.resources import (
    ACTIVE,
    ENTERED_IN_ERROR,
    OutputResourceType,
    Resource,
    ResourceKey,
)
from gastrorisk.domain.triage import Priority, describe_findings
from gastrorisk.job.resource_elements import (
    FLAG_DETAIL_EXTENSION,
    FLAG_PRIORITY_CODES,
    FLAG_PRIORITY_EXTENSION,
    REVIEWER_SEPARATOR,
    get_model_name,
)
from gastrorisk.runtime.context import RunContext
from gastrorisk_models.artifacts.manifest import Manifest
from gastrorisk_models.schema import ModelName

_HL7_CODE_SYSTEM_BASE = "http://terminology.hl7.org/CodeSystem"
_URI_SYSTEM = "urn:ietf:rfc:3986"
_FLAG_PRIORITY_SYSTEM = "http://hl7.org/fhir/flag-priority-code"
_MAX_RECOMMENDATION_LENGTH = 160
_REVIEW_NOTE = "A reviewer stated the findings of this report."
_DISMISSAL_NOTE = "A reviewer dismissed this result's worklist entry."

AI_ASSERTED_LABEL = {
    "system": f"{_HL7_CODE_SYSTEM_BASE}/v3-ObservationValue",
    "code": "AIAST",
    "display": "Artificial Intelligence asserted",
}
TEST_DATA_LABEL = {
    "system": f"{_HL7_CODE_SYSTEM_BASE}/v3-ActReason",
    "code": "HTEST",
    "display": "test health data",
}


@dataclass(frozen=True)
class _DisplayTexts:
    method: str
    outcome: str
    index_event: str


_DISPLAY_TEXTS = {
    ModelName.LESION: _DisplayTexts(
        method="DSomNN network with the documented-lesion rule",
        outcome="Clinically significant gastric lesion",
        index_event="Capsule endoscopy",
    ),
    ModelName.CANCER_RISK: _DisplayTexts(
        method="Fuzzy cognitive map", outcome="Gastric cancer", index_event="Risk questionnaire"
    ),
}
_DATA_OPERATIONS_BY_STATUS = {"final": "CREATE", "amended": "UPDATE", ENTERED_IN_ERROR: "NULLIFY"}


@dataclass(frozen=True)
class ResourceBuilder:
    """Builds resources for one source, one version of each model and one `timestamp`.

    Attributes:
        source_base_url: The base of absolute references to the source's resources.
        reference_style: The effective value of `destination.references`.
        links_inputs: If False, only the subject is a literal reference. A server that enforces
            referential integrity refuses to delete any resource that is linked.
    """

    source_name: str
    manifests: dict[ModelName, Manifest]
    source_base_url: str
    reference_style: str
    links_inputs: bool
    timestamp: str

    @classmethod
    def from_context(cls, context: RunContext, now: datetime) -> Self:
        source = context.settings.source
        return cls(
            source_name=context.settings.source_name,
            manifests=context.manifests,
            source_base_url=Path(source.address).as_uri() if source.directory else source.address,
            reference_style=context.settings.reference_style,
            links_inputs=context.settings.destination.references != "auto",
            timestamp=now.isoformat(timespec="seconds"),
        )

    def get_device_key(self, model_name: ModelName) -> ResourceKey:
        device_type = OutputResourceType.DEVICE
        model_fingerprint = self.manifests[model_name].fingerprint
        identifier = build_resource_id(self.source_name, device_type, model_name, model_fingerprint)
        return ResourceKey(device_type, identifier)

    def build_device(self, model_name: ModelName) -> Resource:
        manifest = self.manifests[model_name]
        return {
            "resourceType": "Device",
            **({"meta": {"security": [TEST_DATA_LABEL]}} if manifest.synthetic else {}),
            "identifier": _build_identifiers(self.get_device_key(model_name).identifier),
            "status": "active",
            "deviceName": [{"name": f"gastrorisk {model_name}", "type": "model-name"}],
            "type": _build_method(model_name),
            "version": [{"value": manifest.version}],
        }

    def build_risk_assessment(self, assessment: Assessment) -> Resource:
        model_name = assessment.model_name
        body = {
            "resourceType": "RiskAssessment",
            "meta": self._build_meta(model_name),
            "identifier": _build_identifiers(assessment.assessment_id),
            "status": "final",
            "method": _build_method(model_name),
            "occurrenceDateTime": self.timestamp,
            "performer": self._build_performer(model_name),
            "prediction": [_build_prediction(assessment)],
        }
        return add_review_note(self.with_subject_and_basis(body, assessment), assessment)

    def with_subject_and_basis(self, body: Resource, assessment: Assessment) -> Resource:
        """Return a copy of `body` with the subject, encounter and basis of `assessment`."""
        assert assessment.patient
        updated = self.with_subject(body, assessment.patient)
        updated["basis"] = self._build_basis(assessment)
        if assessment.encounter:
            updated["encounter"] = self._build_input_reference(assessment.encounter)
        else:
            updated.pop("encounter", None)
        return updated

    def build_flag(self, assessment: Assessment, *, has_risk_assessment: bool) -> Resource:
        """Return the active Flag. Its detail is the RiskAssessment, or else the index event."""
        assert assessment.patient
        assert assessment.priority
        model_name = assessment.model_name
        author = self._build_performer(model_name)
        if assessment.reviewer:
            author["display"] += REVIEWER_SEPARATOR + assessment.reviewer
        flag = _build_basic_flag(assessment.assessment_id, model_name)
        if not has_risk_assessment:
            flag["extension"][0]["valueReference"] = self._build_basis(assessment)[0]
        flag["extension"].append(_build_priority_extension(assessment.priority))
        flag["code"]["coding"] += [
            {"system": FINDING_SYSTEM, "code": str(finding)} for finding in assessment.findings
        ]
        flag["code"]["text"] = _format_flag_text(assessment)
        return flag | {
            "meta": self._build_meta(model_name),
            "subject": self._build_reference(assessment.patient),
            "author": author,
        }

    def derive_flag(self, assessment_id: str, risk_assessment: Resource) -> Resource:
        """Return an active Flag for a kept or restored high risk, whose findings are unknown."""
        model_name = get_model_name(risk_assessment)
        index_event = risk_assessment["basis"][0]["display"]
        flag = _build_basic_flag(assessment_id, model_name)
        flag["code"]["text"] = (
            f"{index_event}: high risk of {_DISPLAY_TEXTS[model_name].outcome.lower()}"
        )
        return flag | {
            "meta": _build_inherited_meta(risk_assessment),
            "subject": risk_assessment["subject"],
            "author": risk_assessment["performer"],
        }

    def with_subject(self, body: Resource, patient: str) -> Resource:
        return body | {"subject": self._build_reference(patient)}

    def build_provenance(self, assessment_id: str, risk_assessment: Resource) -> Resource:
        target = {
            "reference": f"RiskAssessment/{assessment_id}",
            "identifier": {"system": IDENTIFIER_SYSTEM, "value": assessment_id},
            "display": f"The assessment with checksum {compute_checksum(risk_assessment)}",
        }
        # A Provenance has no `identifier` element, so an entity holds its checksum.
        checksum = {"identifier": CHECKSUM_PLACEHOLDER, "display": "This record's own checksum"}
        entities = [*risk_assessment["basis"], checksum]
        model_tags = _build_method(get_model_name(risk_assessment))["coding"]
        operation = _DATA_OPERATIONS_BY_STATUS[risk_assessment["status"]]
        agents = [("author", risk_assessment["performer"])]
        agents += [
            ("verifier", {"display": note["authorString"]})
            for note in risk_assessment.get("note", [])
            if "authorString" in note
        ]
        return {
            "resourceType": "Provenance",
            "meta": _build_inherited_meta(risk_assessment) | {"tag": model_tags},
            "target": [target],
            "recorded": self.timestamp,
            "activity": _build_hl7_concept("v3-DataOperation", operation),
            "agent": [
                {"type": _build_hl7_concept("provenance-participant-type", role), "who": who}
                for role, who in agents
            ],
            "entity": [{"role": "source", "what": entity} for entity in entities],
        }

    def _build_meta(self, model_name: ModelName) -> Resource:
        test_labels = [TEST_DATA_LABEL] if self.manifests[model_name].synthetic else []
        return {"security": [AI_ASSERTED_LABEL, *test_labels]}

    def _build_performer(self, model_name: ModelName) -> Resource:
        return {
            "reference": f"Device/{self.get_device_key(model_name).identifier}",
            "display": f"gastrorisk {model_name}, version {self.manifests[model_name].version}",
        }

    def _build_basis(self, assessment: Assessment) -> list[Resource]:
        basis = [self._build_input_reference(reference) for reference in assessment.basis]
        basis[0]["display"] = _format_index_event(assessment)
        return basis

    def _build_input_reference(self, relative_reference: str) -> Resource:
        if self.links_inputs:
            return self._build_reference(relative_reference)
        return self._build_logical_reference(relative_reference)

    def _build_reference(self, relative_reference: str) -> Resource:
        if self.reference_style == "relative":
            return {"reference": relative_reference}
        if self.reference_style == "absolute":
            return {"reference": f"{self.source_base_url}/{relative_reference}"}
        return self._build_logical_reference(relative_reference)

    def _build_logical_reference(self, relative_reference: str) -> Resource:
        identifier = {"system": SOURCE_RESOURCE_SYSTEM, "value": relative_reference}
        if self.reference_style != "relative":
            url = f"{self.source_base_url}/{relative_reference}"
            identifier = {"system": _URI_SYSTEM, "value": url}
        return {"type": relative_reference.partition("/")[0], "identifier": identifier}


def with_identifier(body: Resource, identifier: str) -> Resource:
    """Return `body` with `identifier` as its business identifier."""
    identifiers = [
        item | {"value": identifier} if item.get("system") == IDENTIFIER_SYSTEM else item
        for item in body["identifier"]
    ]
    return body if identifiers == body["identifier"] else body | {"identifier": identifiers}


def add_review_note(risk_assessment: Resource, assessment: Assessment) -> Resource:
    """Return `risk_assessment` with a note that names the reviewer, if there is one."""
    if not assessment.reviewer:
        return risk_assessment
    text = _DISMISSAL_NOTE if assessment.is_dismissed else _REVIEW_NOTE
    return risk_assessment | {"note": [{"authorString": assessment.reviewer, "text": text}]}


def _build_basic_flag(assessment_id: str, model_name: ModelName) -> Resource:
    detail = {"reference": f"RiskAssessment/{assessment_id}"}
    return {
        "resourceType": "Flag",
        "extension": [{"url": FLAG_DETAIL_EXTENSION, "valueReference": detail}],
        "identifier": _build_identifiers(assessment_id),
        "status": ACTIVE,
        "category": [_build_hl7_concept("flag-category", "clinical")],
        "code": _build_method(model_name),
    }


def _build_priority_extension(priority: Priority) -> Resource:
    coding = {"system": _FLAG_PRIORITY_SYSTEM, "code": FLAG_PRIORITY_CODES[priority]}
    return {"url": FLAG_PRIORITY_EXTENSION, "valueCodeableConcept": {"coding": [coding]}}


def _format_flag_text(assessment: Assessment) -> str:
    findings = describe_findings(assessment.findings, assessment.model_name, assessment.risk)
    text = f"{str(assessment.priority).capitalize()}: {findings}. {_format_index_event(assessment)}"
    if assessment.risk is None:
        text += ", not scored: needs review"
    if not assessment.recommendation:
        return f"{text}."
    recommendation = " ".join(assessment.recommendation.split())
    if len(recommendation) > _MAX_RECOMMENDATION_LENGTH:
        recommendation = f"{recommendation[:_MAX_RECOMMENDATION_LENGTH].rstrip()}… (see the report)"
    return f"{text}. Recommendation: {recommendation}"


def _format_index_event(assessment: Assessment) -> str:
    display = _DISPLAY_TEXTS[assessment.model_name].index_event
    return f"{display} of {assessment.date}" if assessment.date else display


def _build_prediction(assessment: Assessment) -> Resource:
    prediction: Resource = {
        "outcome": {"text": _DISPLAY_TEXTS[assessment.model_name].outcome},
        "qualitativeRisk": _build_hl7_concept("risk-probability", str(assessment.risk)),
        "rationale": assessment.rationale,
    }
    is_prediction = (
        assessment.model_name is ModelName.LESION and not assessment.has_documented_lesion
    )
    if is_prediction and assessment.score is not None:
        percent = round(100 * assessment.score, 1)
        # Servers serialize an integral value as 12 or as 12.0; the checksum uses 12.
        prediction["probabilityDecimal"] = int(percent) if percent.is_integer() else percent
    return prediction


def _build_identifiers(identifier: str) -> list[Resource]:
    return [{"system": IDENTIFIER_SYSTEM, "value": identifier}, CHECKSUM_PLACEHOLDER]


def _build_inherited_meta(risk_assessment: Resource) -> Resource:
    return {"security": risk_assessment.get("meta", {}).get("security") or [AI_ASSERTED_LABEL]}


def _build_method(model_name: ModelName) -> Resource:
    return {
        "coding": [{"system": MODEL_SYSTEM, "code": model_name.value}],
        "text": _DISPLAY_TEXTS[model_name].method,
    }


def _build_hl7_concept(code_system_name: str, code: str) -> Resource:
    return {"coding": [{"system": f"{_HL7_CODE_SYSTEM_BASE}/{code_system_name}", "code": code}]}
