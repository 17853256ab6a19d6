"""The 27 questions as a FHIR Questionnaire. Run as a module, it prints the one in `deploy/`."""

import json
from typing import Any

from gastrorisk_mapping.fhir.concepts import FEATURE_SYSTEM, LEVEL_SYSTEM, QUESTIONNAIRE_URL
from gastrorisk_models.schema import CANCER_RISK_FACTORS, YES_NO, Factor

_FHIR_BASE_URL = "http://hl7.org/fhir"


def build_questionnaire() -> dict[str, Any]:
    return {
        "resourceType": "Questionnaire",
        "id": "gastrorisk",
        "url": QUESTIONNAIRE_URL,
        "version": "1",
        "name": "GastricCancerRiskFactors",
        "title": "Gastric cancer risk factors",
        "status": "active",
        "subjectType": ["Patient"],
        "description": "Leave a question open where the answer is not known.",
        "item": [_build_item(factor) for factor in CANCER_RISK_FACTORS],
    }


def _build_item(factor: Factor) -> dict[str, Any]:
    item = {
        "linkId": factor.name,
        "code": [{"system": FEATURE_SYSTEM, "code": factor.name}],
        "text": factor.question,
    }
    if factor.valid_range:
        limits = [
            {"url": f"{_FHIR_BASE_URL}/StructureDefinition/{name}", "valueDecimal": limit}
            for name, limit in zip(("minValue", "maxValue"), factor.valid_range, strict=True)
        ]
        return {**item, "type": "decimal", "extension": limits}
    if factor.levels == YES_NO:
        # A check box would turn a question that nobody answered into "no".
        coding = {"system": f"{_FHIR_BASE_URL}/questionnaire-item-control", "code": "radio-button"}
        control = {
            "url": f"{_FHIR_BASE_URL}/StructureDefinition/questionnaire-itemControl",
            "valueCodeableConcept": {"coding": [coding]},
        }
        return {**item, "type": "boolean", "extension": [control]}
    codings = (
        {"system": LEVEL_SYSTEM, "code": level, "display": factor.format_level(level)}
        for level in factor.levels
    )
    options = [{"valueCoding": coding} for coding in codings]
    return {**item, "type": "choice", "answerOption": options}


if __name__ == "__main__":
    print(json.dumps(build_questionnaire(), indent=2))
