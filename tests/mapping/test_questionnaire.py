import json
from pathlib import Path

from fhir.resources.R4B.questionnaire import Questionnaire
from pyrofile_validator import Validator

from gastrorisk_mapping import Mapping, flatten, to_features
from gastrorisk_mapping.questionnaire import build_questionnaire
from gastrorisk_models.schema import CANCER_RISK_FACTORS, ModelName

DEPLOYED_QUESTIONNAIRE = json.loads(
    (Path(__file__).parents[2] / "deploy" / "questionnaire.json").read_bytes()
)


def test_deployed_questionnaire_equals_generated_questionnaire():
    hint = "python -m gastrorisk_mapping.questionnaire > deploy/questionnaire.json"
    assert build_questionnaire() == DEPLOYED_QUESTIONNAIRE, hint
    assert [item["linkId"] for item in DEPLOYED_QUESTIONNAIRE["item"]] == [
        factor.name for factor in CANCER_RISK_FACTORS
    ]


def test_questionnaire_passes_both_validators():
    assert (
        Questionnaire.model_validate(DEPLOYED_QUESTIONNAIRE).url == "urn:gastrorisk:questionnaire"
    )
    # pyrofile 0.3.0 lacks R4's Questionnaire.item.text, taking every `text` for a narrative.
    items = [
        {key: item[key] for key in item.keys() - {"text"}}
        for item in DEPLOYED_QUESTIONNAIRE["item"]
    ]
    assert Validator().validate_resource(DEPLOYED_QUESTIONNAIRE | {"item": items}).errors == []
    items[0]["linkId"] = 1
    assert Validator().validate_resource(DEPLOYED_QUESTIONNAIRE | {"item": items}).errors


def list_answer_options(item):
    """Return each answer that an EHR can record for `item`, with its expected level."""
    if item["type"] == "decimal":
        return [({"valueDecimal": 30}, 30)]
    if item["type"] == "boolean":
        return [({"valueBoolean": False}, "no"), ({"valueBoolean": True}, "yes")]
    return [(option, option["valueCoding"]["code"]) for option in item["answerOption"]]


def test_every_answer_option_maps_to_its_feature():
    mapping = Mapping.load()
    for option_index in range(max(len(factor.levels) for factor in CANCER_RISK_FACTORS)):
        selected = {
            item["linkId"]: (list_answer_options(item) * 6)[option_index]
            for item in DEPLOYED_QUESTIONNAIRE["item"]
        }
        response = {
            "resourceType": "QuestionnaireResponse",
            "id": "r",
            "status": "completed",
            "questionnaire": f"{DEPLOYED_QUESTIONNAIRE['url']}|{DEPLOYED_QUESTIONNAIRE['version']}",
            "subject": {"reference": "Patient/p"},
            "authored": "2024-03-04",
            "item": [
                {"linkId": name, "answer": [answer]} for name, (answer, _) in selected.items()
            ],
        }
        lines = [
            json.dumps(resource).encode()
            for resource in ({"resourceType": "Patient", "id": "p"}, response)
        ]
        frames = to_features(flatten(lines, mapping, "test"), mapping).frames
        row = frames[ModelName.CANCER_RISK].select(*selected).row(0, named=True)
        assert row == {name: level for name, (_, level) in selected.items()}
