"""The record of one synthetic patient, and builders of its FHIR elements.

Throughout this package, the order of the calls on `SyntheticPatient.random` determines the
dataset. Reordering them changes what `gastrorisk sample` writes for a seed.
"""

import tomllib
import zlib
from dataclasses import dataclass, field
from datetime import date
from importlib.resources import files
from random import Random
from typing import Any

type Resource = dict[str, Any]
type Element = dict[str, Any]
type FeatureRow = dict[str, Any]

VOCABULARY = tomllib.loads((files(__package__) / "vocabulary.toml").read_text(encoding="utf-8"))
_TEST_DATA_META = {
    "security": [{"system": "http://terminology.hl7.org/CodeSystem/v3-ActReason", "code": "HTEST"}]
}
_MRN_TYPE = {"coding": [{"system": "http://terminology.hl7.org/CodeSystem/v2-0203", "code": "MR"}]}


def _parse_concept(entry: str) -> Element:
    """Return the CodeableConcept for "system|code|display" or for plain text."""
    if "|" not in entry:
        return {"text": entry}
    system, code, display = entry.split("|")
    return {"coding": [{"system": VOCABULARY["systems"][system], "code": code, "display": display}]}


_CONCEPTS_BY_NAME = {
    name: [_parse_concept(entry) for entry in entries]
    for name, entries in VOCABULARY["concepts"].items()
}


def format_datetime(day: date) -> str:
    return f"{day}T09:30:00+08:00"


def make_reference(resource: Resource) -> Element:
    return {"reference": f"{resource['resourceType']}/{resource['id']}"}


def make_quantity(value: float, unit: str) -> Element:
    return {"value": value, "unit": unit, "system": "http://unitsofmeasure.org", "code": unit}


@dataclass
class SyntheticPatient:
    """A patient's resources, with the features that a correct mapping extracts from them.

    Attributes:
        resources: In order of creation. They share element objects with other resources.
        exam_rows: The expected `lesion` features of each exam.
        session_rows: The expected `cancer-risk` features of each questionnaire session.
    """

    patient_id: str
    random: Random
    resources: list[Resource] = field(default_factory=list)
    exam_rows: list[FeatureRow] = field(default_factory=list)
    session_rows: list[FeatureRow] = field(default_factory=list)

    def sample_bernoulli(self, probability: float) -> bool:
        return self.random.random() < probability

    def sample_concept(self, concept_name: str) -> Element:
        """Return one of the CodeableConcepts that `vocabulary.toml` lists for `concept_name`."""
        return self.random.choice(_CONCEPTS_BY_NAME[concept_name])

    def add_patient_resource(self, **elements: Any) -> None:
        """Add the Patient, with a name and an MRN derived from `patient_id`, `PREFIX-NUMBER`."""
        prefix, _, number = self.patient_id.rpartition("-")
        mrn = f"{prefix.replace('synthetic', 'syn').upper()}-{number:0>5}"
        name_index = zlib.crc32(prefix.encode()) + int(number)
        given, family = (names[name_index % len(names)] for names in VOCABULARY["names"].values())
        self.resources.append(
            {
                "resourceType": "Patient",
                "id": self.patient_id,
                "meta": _TEST_DATA_META,
                "identifier": [
                    {"type": _MRN_TYPE, "system": "urn:gastrorisk:synthetic", "value": mrn}
                ],
                "name": [{"family": family, "given": [given]}],
                **elements,
            }
        )

    def add_resource(self, resource_type: str, **elements: Any) -> Resource:
        resource = {
            "resourceType": resource_type,
            "id": f"{self.patient_id}-{len(self.resources)}",
            "meta": _TEST_DATA_META,
            "subject": {"reference": f"Patient/{self.patient_id}"},
            **elements,
        }
        self.resources.append(resource)
        return resource

    def add_observation(self, code: Element, effective_date: date, **elements: Any) -> Resource:
        return self.add_resource(
            "Observation",
            status="final",
            code=code,
            effectiveDateTime=format_datetime(effective_date),
            **elements,
        )

    def add_report(
        self, concept_name: str, effective_date: date, status: str = "final", **elements: Any
    ) -> Resource:
        return self.add_resource(
            "DiagnosticReport",
            status=status,
            code=self.sample_concept(concept_name),
            effectiveDateTime=format_datetime(effective_date),
            **elements,
        )

    def add_condition(
        self, concept_name: str, onset_date: date, verification_status: str = "confirmed"
    ) -> None:
        self.add_resource(
            "Condition",
            clinicalStatus=self.sample_concept("active"),
            verificationStatus=self.sample_concept(verification_status),
            code=self.sample_concept(concept_name),
            onsetDateTime=str(onset_date),
            recordedDate=str(onset_date),
        )
