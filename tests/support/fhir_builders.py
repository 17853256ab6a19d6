"""Small builders of valid FHIR resources. A keyword sets an element, and None removes it."""

import base64
import json
from functools import cache

from gastrorisk_mapping import Mapping, flatten, to_features
from gastrorisk_models.schema import CANCER_RISK_FACTORS, SIGNIFICANT_LESIONS, YES_NO, ModelName

CPT = "http://www.ama-assn.org/go/cpt"
ICD = "http://hl7.org/fhir/sid/icd-10"
LOINC = "http://loinc.org"
SNOMED = "http://snomed.info/sct"
FEATURE = "urn:gastrorisk:feature"
LEVEL = "urn:gastrorisk:level"
LOCAL = "https://hospital.example/codes"

INDEX_DATE = "2022-06-15"
GASTRITIS, ULCER, CANCER, ATROPHY, PAIN = "K29.3", "K25.9", "C16.9", "K29.4", "R10.1"

# Every answer at its lowest or its highest risk. Sex and age come from the patient.
_CHOICE_FACTORS = [
    factor for factor in CANCER_RISK_FACTORS if factor.levels and factor.name != "sex"
]
LOW_RISK_ANSWERS = {
    factor.name: factor.levels[0 if factor.sign > 0 else -1] for factor in _CHOICE_FACTORS
} | {"bmi": 21.0}
HIGH_RISK_ANSWERS = {
    factor.name: factor.levels[-1 if factor.sign > 0 else 0] for factor in _CHOICE_FACTORS
} | {"bmi": 33.0}


def make_resource(resource_type, id, **elements):
    return _drop_none(**{"resourceType": resource_type, "id": id} | elements)


def make_concept(code, system=ICD, display=None, text=None):
    return _drop_none(coding=[_drop_none(system=system, code=code, display=display)], text=text)


def make_reference(target):
    reference = target if isinstance(target, str) else f"{target['resourceType']}/{target['id']}"
    return {"reference": reference}


def make_quantity(value, unit):
    return {"value": value, "system": "http://unitsofmeasure.org", "code": unit}


def make_interpretation(code):
    system = "http://terminology.hl7.org/CodeSystem/v3-ObservationInterpretation"
    return [make_concept(code, system)]


def make_attachment(content, content_type="text/plain; charset=utf-8"):
    data = content.encode() if isinstance(content, str) else content
    return {"contentType": content_type, "data": base64.b64encode(data).decode()}


def make_bundle(*resources, urls=()):
    urls = [*urls, *[None] * len(resources)]
    entries = [
        _drop_none(fullUrl=url, resource=resource)
        for resource, url in zip(resources, urls, strict=False)
    ]
    return {"resourceType": "Bundle", "type": "collection", "entry": entries}


def make_deletion(*references, **elements):
    entries = [{"request": {"method": "DELETE", "url": url}} for url in references]
    return {"resourceType": "Bundle", "type": "transaction", "entry": entries, **elements}


def make_patient(id="p1", **elements):
    return make_resource(
        "Patient", id, **{"gender": "female", "birthDate": "1970-03-01"} | elements
    )


def make_exam(id="e1", patient="p1", codes=(GASTRITIS,), day=INDEX_DATE, **elements):
    """Return a final report whose conclusion is the ICD-10 `codes`."""
    defaults = {
        "status": "final",
        "code": make_concept("0651T", CPT),
        "subject": make_reference(f"Patient/{patient}"),
        "effectiveDateTime": day,
        "conclusionCode": [make_concept(code) for code in codes] or None,
    }
    return make_resource("DiagnosticReport", id, **defaults | elements)


def make_document(id="d1", text="Normal stomach.", patient="p1", day=INDEX_DATE, **elements):
    """Return a current DocumentReference of an exam, with `text` as its attachment."""
    defaults = {
        "status": "current",
        "type": make_concept("0651T", CPT),
        "subject": make_reference(f"Patient/{patient}"),
        "date": f"{day}T10:00:00Z",
        "content": [{"attachment": make_attachment(text) if isinstance(text, str) else text}],
    }
    return make_resource("DocumentReference", id, **defaults | elements)


def make_procedure(id="pr1", text="Normal stomach.", patient="p1", day=INDEX_DATE, **elements):
    """Return a completed Procedure of an exam, with `text` as its note."""
    defaults = {
        "status": "completed",
        "code": make_concept("0651T", CPT),
        "subject": make_reference(f"Patient/{patient}"),
        "performedDateTime": day,
        "note": text and [{"text": text}],
    }
    return make_resource("Procedure", id, **defaults | elements)


def make_text_exam(conclusion="Normal stomach.", id="e1", **elements):
    return make_exam(id, codes=(), conclusion=conclusion, **elements)


def make_observation(id, code, patient="p1", day=INDEX_DATE, **elements):
    defaults = {
        "status": "final",
        "subject": make_reference(f"Patient/{patient}"),
        "effectiveDateTime": day,
    }
    return make_resource("Observation", id, code=code, **defaults | elements)


def make_condition(id="c1", code=PAIN, patient="p1", day=INDEX_DATE, verification=None, **elements):
    system = "http://terminology.hl7.org/CodeSystem/condition-ver-status"
    defaults = {
        "code": make_concept(code) if isinstance(code, str) else code,
        "subject": make_reference(f"Patient/{patient}"),
        "onsetDateTime": day,
        "verificationStatus": verification and make_concept(verification, system),
    }
    return make_resource("Condition", id, **defaults | elements)


def make_questionnaire_response(
    id="q1", patient="p1", answers=LOW_RISK_ANSWERS, day=INDEX_DATE, **elements
):
    """Each value of `answers` is a level, a number, or a FHIR answer element."""
    defaults = {
        "status": "completed",
        "questionnaire": "urn:gastrorisk:questionnaire",
        "subject": make_reference(f"Patient/{patient}"),
        "authored": day,
        "item": [make_questionnaire_item(link_id, value) for link_id, value in answers.items()]
        or None,
    }
    return make_resource("QuestionnaireResponse", id, **defaults | elements)


def make_questionnaire_item(link_id, value):
    if isinstance(value, int | float):
        value = {"valueDecimal": value}
    elif value in YES_NO:
        value = {"valueBoolean": value == "yes"}
    elif isinstance(value, str):
        value = {"valueCoding": {"system": LEVEL, "code": value}}
    return {"linkId": link_id, "answer": [value]}


def write_ndjson(path, *resources):
    """Write an NDJSON file, and return its directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(resource, ensure_ascii=False) + "\n" for resource in resources)
    path.write_text("".join(lines), encoding="utf-8")
    return path.parent


@cache
def load_bundled_mapping():
    return Mapping.load()


def flatten_resources(*resources, mapping=None, base_url=None):
    items = (
        resource if isinstance(resource, bytes) else json.dumps(resource).encode()
        for resource in resources
    )
    return flatten(
        items, mapping or load_bundled_mapping(), lambda index: f"item {index + 1}", base_url
    )


def extract_features(*resources, mapping=None, base_url=None, reviews=None):
    return to_features(
        flatten_resources(*resources, mapping=mapping, base_url=base_url),
        mapping or load_bundled_mapping(),
        reviews,
    )


def extract_exam_rows(*resources, **options):
    return extract_features(*resources, **options).frames[ModelName.LESION].to_dicts()


def extract_exam_outcomes(*resources, **options):
    """Return, by source, the exam's lesions joined by "+", or else its reason, or else "clear"."""
    return {
        row["source"]: "+".join(
            lesion.name for lesion in SIGNIFICANT_LESIONS if row[lesion.name] == "yes"
        )
        or row["exclusion_reason"]
        or "clear"
        for row in extract_exam_rows(*resources, **options)
    }


def extract_session_rows(*resources, **options):
    return extract_features(*resources, **options).frames[ModelName.CANCER_RISK].to_dicts()


def _drop_none(**elements):
    return {name: value for name, value in elements.items() if value is not None}
