import json
from random import Random

import pytest

from gastrorisk_mapping import DataIssue, ResourceTable
from tests.support.fhir_builders import (
    ULCER,
    extract_features,
    flatten_resources,
    make_attachment,
    make_bundle,
    make_concept,
    make_condition,
    make_exam,
    make_observation,
    make_patient,
    make_questionnaire_response,
    make_reference,
    make_resource,
)


def make_nested(key, depth, innermost):
    for _ in range(depth):
        innermost = (
            make_bundle(innermost) if key == "entry" else {"linkId": "group", key: [innermost]}
        )
    return innermost


def test_flatten_skips_unsupported_resource_types():
    unsupported = make_resource("CarePlan", "v1"), make_resource("NutritionOrder", "n1", status=5)
    table = flatten_resources(make_patient(), *unsupported, make_bundle(*unsupported))
    assert (table.get_references(), table.issues) == ({"Patient/p1"}, [])


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (b'{"resourceType": "Patient", "name": "Smith', "not valid JSON"),
        (b'{"resourceType": "Basic", "name": "Smith', "not valid JSON"),
        (b'["Smith"]', "not a valid FHIR R4 resource"),
        (b'{"name": "Smith"}', "resourceType"),
        (b'{"resourceType": "Patient", "id": "a", "gender": "Smith\xff"}', "UTF-8"),
        (b'{"resourceType": "Patient", "a": ' + b"[" * 10**6 + b"]" * 10**6 + b"}", "nested"),
        (make_patient(gender=["Smith"]), "$.gender"),
        (make_patient(None), "no id"),
        (make_resource("condition", "c1"), "$.resourceType"),
        (make_observation("o1", make_concept(ULCER), valueBoolean="Smith"), "$.valueBoolean"),
        (make_observation("o1", make_concept(ULCER), valueInteger=10**400), "range"),
        (
            make_observation("o1", make_concept(ULCER), valueString="Smith" * 200_001),
            "limit of 1,000,000",
        ),
        (
            make_exam(code={"text": "Lipids"}, conclusionCode=["Smith"]),
            "not a valid FHIR R4 resource",
        ),
        (
            make_questionnaire_response(item=[make_nested("item", 40, {"linkId": "salt"})]),
            "limit of 32",
        ),
        (make_nested("entry", 40, make_patient()), "limit of 32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_flatten_reports_invalid_item_without_content_and_reads_other_items(item, cause):
    table = flatten_resources(make_exam("before"), item, make_exam("after"))
    [issue] = table.issues
    assert issue.location.startswith("item 2")
    assert cause in issue.message
    assert "Smith" not in str(issue)
    assert table.get_references() == {"DiagnosticReport/before", "DiagnosticReport/after"}


def test_invalid_entry_affects_neither_bundle_nor_next_row():
    partly_valid_report = make_exam(
        "bad", codes=[ULCER], contained=[make_observation("o", "not a concept")]
    )
    features = extract_features(
        make_bundle(make_patient("p2"), partly_valid_report, make_exam("good", "p2"))
    )
    [issue] = features.problems
    assert (issue.location, issue.resource) == ("item 1, entry 2", "DiagnosticReport/bad")
    assert issue.patient == "Patient/p1"
    assert features.frames["lesion"].select("source", "gastric_ulcer").rows() == [
        ("DiagnosticReport/bad", "yes"),
        ("DiagnosticReport/good", "no"),
    ]


def test_truncated_bundle_has_issue_for_each_patient():
    data = json.dumps(make_bundle(make_condition(), make_condition("c2", patient="p2"))).encode()[
        :-5
    ]
    assert [issue.patient for issue in flatten_resources(data).issues] == [
        "Patient/p1",
        "Patient/p2",
    ]


def test_resource_table_preserves_data_issues():
    issue = DataIssue("page 3", "rejected", "Observation/o1", "Patient/p1")
    joined = ResourceTable.concat(
        [
            flatten_resources(make_patient()),
            ResourceTable.from_issues([issue]),
            ResourceTable.concat([]),
        ]
    )
    assert (joined.issues, joined.get_references()) == ([issue], {"Patient/p1"})


RECORD = [
    make_patient(
        identifier=[{"value": "1"}],
        link=[{"other": make_reference("Patient/p1"), "type": "replaces"}],
    ),
    make_exam(
        result=[make_reference("Observation/o1")],
        presentedForm=[make_attachment("Normal stomach.")],
    ),
    make_observation(
        "o1", make_concept(ULCER), valueQuantity={"value": 0}, meta={"versionId": "1"}
    ),
    make_condition(
        note=[{"text": "Mild", "time": "2022"}], bodySite=[make_concept("1", "urn:site")]
    ),
    make_resource(
        "Encounter", "v1", subject=make_reference("Patient/p1"), contained=[make_condition("in")]
    ),
    make_questionnaire_response(answers={"bmi": 20, "salt": "low"}),
]
UNEXPECTED_VALUES = [
    None,
    "",
    " ",
    "#",
    "x/y/z",
    "9999-99",
    0,
    -1.5,
    True,
    [],
    {},
    [None],
    [{}],
    [[]],
]


def iter_element_locations(element):
    for key in element if isinstance(element, dict) else range(len(element)):
        yield element, key
        if isinstance(element[key], dict | list):
            yield from iter_element_locations(element[key])


def test_mapping_never_raises_on_mutated_elements():
    random, mutated_resources = Random(0), []
    for index in range(3000):
        text = json.dumps(RECORD)
        for id in ("p1", "e1", "o1", "c1", "q1", "v1"):
            text = text.replace(f'{id}"', f'{id}-{index}"')
        copy = json.loads(text)
        parent, key = random.choice([*iter_element_locations(copy)])
        parent[key] = random.choice(UNEXPECTED_VALUES)
        mutated_resources += copy
    features = extract_features(*mutated_resources)
    assert features.frames["lesion"].height > 2000
    assert features.unmapped.width and features.evidence.height and features.follow_up().width
