import pytest

from gastrorisk_mapping.limits import MAX_NESTING_DEPTH
from tests.support.fhir_builders import (
    LOCAL,
    SNOMED,
    ULCER,
    extract_exam_rows,
    make_attachment,
    make_concept,
    make_condition,
    make_exam,
    make_interpretation,
    make_observation,
    make_patient,
    make_quantity,
    make_reference,
    make_resource,
)

ULCER_CODE = make_concept("397825006", SNOMED)
FINDING_CODE = make_concept("F", LOCAL, "Finding")


def make_local_concept(display):
    return make_concept("1", LOCAL, display)


def get_ulcer_outcome(*resources):
    """Return `gastric_ulcer`, or `not_scored` if that is null."""
    [row] = extract_exam_rows(make_patient(), *resources)
    return row["gastric_ulcer"] or row["not_scored"]


def get_outcome_with_result(code, codes=("K29.3",), **elements):
    result = make_observation("o1", code, **elements)
    return get_ulcer_outcome(make_exam(codes=codes, result=[make_reference(result)]), result)


@pytest.mark.parametrize(
    ("code", "elements", "expected"),
    [
        (ULCER_CODE, {"valueBoolean": True}, "yes"),
        (ULCER_CODE, {}, "yes"),
        (ULCER_CODE, {"valueInteger": 2}, "yes"),
        (ULCER_CODE, {"valueQuantity": make_quantity(5, "mm")}, "yes"),
        (ULCER_CODE, {"valueString": "5 mm, in the antrum"}, "yes"),
        (ULCER_CODE, {"valueCodeableConcept": make_concept("52101004", SNOMED, "Present")}, "yes"),
        (ULCER_CODE, {"interpretation": make_interpretation("POS")}, "yes"),
        (ULCER_CODE, {"valueBoolean": True, "subject": None, "effectiveDateTime": None}, "yes"),
        (ULCER_CODE, {"valueBoolean": True, "effectiveDateTime": "2022-06-20"}, "yes"),
        (ULCER_CODE, {"valueBoolean": False}, "no"),
        (ULCER_CODE, {"valueInteger": 0}, "no"),
        (ULCER_CODE, {"valueString": "Not seen."}, "no"),
        (ULCER_CODE, {"valueCodeableConcept": make_concept("260415000", SNOMED)}, "no"),
        (ULCER_CODE, {"valueCodeableConcept": make_concept("1", LOCAL, "Absent")}, "no"),
        (ULCER_CODE, {"interpretation": make_interpretation("NEG")}, "no"),
        (ULCER_CODE, {"valueBoolean": True, "status": "entered-in-error"}, "no"),
        (ULCER_CODE, {"valueString": "Normal"}, "no"),
        (make_local_concept("Ulcer count"), {"valueInteger": 0}, "no"),
        (make_local_concept("Ulcer count"), {"valueInteger": 2}, "yes"),
        (FINDING_CODE, {"valueCodeableConcept": make_concept(ULCER)}, "yes"),
        (FINDING_CODE, {"valueCodeableConcept": make_local_concept("Gastric ulcer")}, "yes"),
        (FINDING_CODE, {"valueString": "胃角溃疡"}, "yes"),
        (FINDING_CODE, {"valueString": "<p>No polyps</p><p>Antral ulcer</p>"}, "yes"),
        (
            FINDING_CODE,
            {"valueString": "Normal stomach", "note": [{"text": "Antral ulcer."}]},
            "yes",
        ),
        (make_local_concept("Indication"), {"valueCodeableConcept": make_concept(ULCER)}, "no"),
        (make_local_concept("Antrum"), {"valueString": "5 mm ulcer"}, "yes"),
        (make_local_concept("Duodenum"), {"valueString": "5 mm ulcer"}, "no"),
        (make_local_concept("Ulcer"), {"valueBoolean": True}, "yes"),
        (make_local_concept("Ulcer"), {"valueBoolean": False}, "no"),
        (
            make_local_concept("Ulcer"),
            {"valueBoolean": True, "bodySite": {"text": "Duodenal bulb"}},
            "no",
        ),
        (
            make_local_concept("Gastric transit time"),
            {"valueQuantity": make_quantity(45, "min")},
            "no",
        ),
        (make_local_concept("Swallowed at"), {"valueTime": "09:30:00"}, "no"),
        (
            make_local_concept("Checklist"),
            {"component": [{"code": ULCER_CODE, "valueBoolean": True}]},
            "yes",
        ),
        (
            make_local_concept("Checklist"),
            {"component": [{"code": ULCER_CODE, "valueBoolean": False}]},
            "no",
        ),
        (
            make_local_concept("Duodenum"),
            {"component": [{"code": make_local_concept("Ulcer"), "valueBoolean": True}]},
            "no",
        ),
        (ULCER_CODE, {"dataAbsentReason": {"text": "error"}}, "a result has no value"),
        (ULCER_CODE, {"_valueBoolean": {"extension": []}}, "a result has no value"),
        (ULCER_CODE, {"valueQuantity": {"unit": "mm"}}, "a result has no value"),
        (make_concept("C49.A2"), {"dataAbsentReason": {"text": "error"}}, "a result has no value"),
        (ULCER_CODE, {"valueString": "not assessed"}, "a result has no value"),
        (
            ULCER_CODE,
            {"valueBoolean": False, "status": "preliminary"},
            "a result is not final: Observation/o1",
        ),
        (ULCER_CODE, {"patient": "p2"}, "a result belongs to another patient: Observation/o1"),
    ],
)
def test_result_is_interpreted_by_code_and_value(code, elements, expected):
    assert get_outcome_with_result(code, **elements) == expected


@pytest.mark.parametrize(
    ("code", "elements"),
    [
        (make_concept("1", LOCAL), {"valueBoolean": True}),
        (make_concept("1", LOCAL), {"valueInteger": 3}),
        (make_concept("1", LOCAL), {"note": [{"text": "Zq"}]}),
        (FINDING_CODE, {"valueCodeableConcept": make_concept("1", LOCAL)}),
        (FINDING_CODE, {"valueCodeableConcept": make_local_concept("Zq type 4")}),
        (make_concept("C49.A2"), {"valueString": "fundus, with normal mucosa"}),
        (make_local_concept("Stomach"), {"valueString": "Zq type 4"}),
        (make_local_concept("Stomach"), {"valueString": "Verdacht auf ein Magenkarzinom"}),
        (make_concept("66051006", SNOMED), {"valueString": "Positive"}),
        (make_local_concept("Antrum visualised"), {"valueBoolean": False}),
        (make_local_concept("Gastric mucosa normal"), {"valueBoolean": False}),
    ],
)
def test_unparsed_result_leaves_findings_null(code, elements):
    assert get_outcome_with_result(code, **elements) not in ("yes", "no")


def get_outcomes_with_results(results):
    """Return `get_ulcer_outcome` for an exam with each of `results`, in one batch."""
    resources = [make_patient()]
    for index, (code, elements) in enumerate(results):
        result = make_observation(f"o{index}", code, **elements)
        resources += [result, make_exam(f"e{index:02}", result=[make_reference(result)])]
    return [row["gastric_ulcer"] or row["not_scored"] for row in extract_exam_rows(*resources)]


def test_negative_value_with_conflicting_interpretation_excludes_exam():
    positive, abnormal = ({"interpretation": make_interpretation(code)} for code in ("POS", "A"))
    results = [
        (ULCER_CODE, {"valueBoolean": False, **positive}),
        (ULCER_CODE, {"valueInteger": 0, **positive}),
        (ULCER_CODE, {"valueQuantity": make_quantity(0, "1"), **abnormal}),
        (ULCER_CODE, {"valueCodeableConcept": make_concept("260415000", SNOMED), **positive}),
        (ULCER_CODE, {"valueString": "No ulcer seen", **positive}),
        (ULCER_CODE, {"valueBoolean": False, "interpretation": [{"text": "阳性"}]}),
        (
            ULCER_CODE,
            {
                "valueBoolean": False,
                "interpretation": make_interpretation("NEG") + make_interpretation("IND"),
            },
        ),
        (ULCER_CODE, {"valueBoolean": False, "dataAbsentReason": {"text": "error"}}),
        (make_local_concept("Ulcer"), {"valueBoolean": False, **abnormal}),
        (make_local_concept("Stomach"), {"valueString": "Normal", **abnormal}),
        (
            make_local_concept("Checklist"),
            {"component": [{"code": ULCER_CODE, "valueBoolean": False, **positive}]},
        ),
    ]
    reason = "a result's value and its interpretation contradict each other"
    assert get_outcomes_with_results(results) == [reason] * len(results)


def test_negation_does_not_override_lesion_in_same_result():
    negative = {"interpretation": make_interpretation("NEG")}
    results = [
        (ULCER_CODE, {"valueBoolean": True, **negative}),
        (ULCER_CODE, {"valueQuantity": make_quantity(5, "mm"), **negative}),
        (ULCER_CODE, {"interpretation": make_interpretation("NEG") + make_interpretation("POS")}),
        (ULCER_CODE, {"valueCodeableConcept": make_concept("260385009", SNOMED, text="Positive")}),
        (
            FINDING_CODE,
            {"valueCodeableConcept": make_concept("260385009", SNOMED, text="Benign ulcer")},
        ),
    ]
    assert get_outcomes_with_results(results) == ["yes"] * len(results)


def test_display_text_does_not_override_coded_negation():
    value = make_concept("260385009", SNOMED, text="Benign antral polyp")
    assert get_outcome_with_result(make_local_concept("Ulcer"), valueCodeableConcept=value) == "no"


def test_consistent_interpretation_has_no_effect():
    results = [
        (ULCER_CODE, {"valueBoolean": False, "interpretation": make_interpretation("NEG")}),
        (ULCER_CODE, {"valueBoolean": False, "interpretation": make_interpretation("N")}),
        (ULCER_CODE, {"interpretation": [{"text": "Negative"}]}),
        (
            FINDING_CODE,
            {"valueString": "Gastritis, no ulcer", "interpretation": make_interpretation("A")},
        ),
    ]
    assert get_outcomes_with_results(results) == ["no"] * len(results)


def test_body_site_or_component_assigns_lesion_to_organ():
    def make_location_component(location):
        return {"component": [{"code": make_local_concept("Location"), "valueString": location}]}

    duodenum = {"bodySite": make_concept("38848004", SNOMED)}
    results = [
        (make_local_concept("Ulcer"), duodenum),
        (make_concept("K27.9"), duodenum),
        (make_local_concept("Ulcer"), make_location_component("Duodenal bulb")),
        (make_local_concept("Ulcer"), {"valueCodeableConcept": duodenum["bodySite"]}),
        (make_local_concept("Ulcer"), {"valueCodeableConcept": make_concept("66051006", SNOMED)}),
        (make_concept("66051006", SNOMED), {"valueString": "5 mm ulcer"}),
        (make_local_concept("Ulcer"), make_location_component("Antrum")),
        (make_concept("K27.9"), {"bodySite": make_concept("69695003", SNOMED)}),
        (make_local_concept("Ulcer"), {"bodySite": make_concept("7", LOCAL)}),
    ]
    assert get_outcomes_with_results(results) == ["no"] * 4 + ["yes"] * 5


def test_contained_diagnosis_is_finding_unless_older_or_order_reason():
    order = make_resource("ServiceRequest", "order", reasonReference=[make_reference("#c1")])
    assert get_ulcer_outcome(make_exam(contained=[make_condition(code=ULCER)])) == "yes"
    assert get_ulcer_outcome(make_exam(contained=[make_condition(code=ULCER, day="2019")])) == "no"
    assert get_ulcer_outcome(make_exam(contained=[make_condition(code=ULCER), order])) == "no"


def test_negative_result_is_gastric_assertion_but_measurement_is_not():
    assert get_outcome_with_result(ULCER_CODE, codes=(), valueBoolean=False) == "no"
    gastritis = make_concept("K29.5", display="Chronic gastritis")
    assert get_outcome_with_result(FINDING_CODE, codes=(), valueCodeableConcept=gastritis) == "no"
    transit = get_outcome_with_result(
        make_local_concept("Gastric transit time"), codes=(), valueInteger=45
    )
    assert transit.startswith("no readable findings")


def make_panel_chain(length, last_elements):
    panels = [
        make_observation(
            f"o{index}",
            make_local_concept("Panel"),
            hasMember=[make_reference(f"Observation/o{index + 1}")],
        )
        for index in range(length)
    ]
    return [
        make_exam(result=[make_reference("Observation/o0")]),
        *panels,
        make_observation(f"o{length}", ULCER_CODE, **last_elements),
    ]


def test_panel_members_are_followed_through_cycle():
    assert (
        get_ulcer_outcome(
            *make_panel_chain(
                3, {"valueBoolean": True, "hasMember": [make_reference("Observation/o0")]}
            )
        )
        == "yes"
    )


def test_panel_name_supplies_organ_of_members():
    member = make_observation("o2", make_local_concept("Ulcer"), valueBoolean=True)
    panel = make_observation(
        "o1", make_local_concept("Duodenum"), hasMember=[make_reference(member)]
    )
    assert get_ulcer_outcome(make_exam(result=[make_reference(panel)]), panel, member) == "no"


def test_members_past_depth_limit_count_as_missing():
    assert (
        get_ulcer_outcome(*make_panel_chain(MAX_NESTING_DEPTH, {"valueBoolean": True}))
        == "a result cannot be found"
    )


@pytest.mark.parametrize(
    "reference",
    [
        make_reference("Observation/lost"),
        make_reference("#lost"),
        {"display": "Ulcer"},
        {"identifier": {"value": "7"}},
    ],
)
def test_missing_result_excludes_exam(reference):
    assert get_ulcer_outcome(make_exam(result=[reference])).startswith("a result cannot be found")


def make_narrative(html, status="additional"):
    return {"status": status, "div": f'<div xmlns="http://www.w3.org/1999/xhtml">{html}</div>'}


BINARY = make_resource(
    "Binary", "b1", **make_attachment("胃窦溃疡".encode("gbk"), "text/plain; charset=gbk")
)


@pytest.mark.parametrize(
    "elements",
    [
        {"conclusion": "Ulcer at the gastric angle."},
        {"conclusion": "No polyps<br/>Antral ulcer"},
        {"presentedForm": [{"url": "Binary/b1", "contentType": "application/octet-stream"}]},
        {"text": make_narrative("<p>No polyps</p><p>Antral ulcer</p>")},
        {"text": make_narrative("Antral ulcer", "generated")},
        {"presentedForm": [make_attachment("Normal stomach."), make_attachment("Antral ulcer.")]},
        {"presentedForm": [make_attachment("<b>Antral</b> ulcer", "text/html")]},
        {"presentedForm": [{"url": "Binary/b1"}]},
        {"presentedForm": [{"url": "https://ehr.example/fhir/Binary/b1/_history/1"}]},
        {"presentedForm": [{"url": "#b1"}], "contained": [BINARY]},
    ],
)
def test_free_text_is_parsed_in_every_field(elements):
    assert get_ulcer_outcome(make_exam(**elements), BINARY) == "yes"


def test_conclusion_past_length_limit_excludes_exam():
    assert "more than 1,000,000" in get_ulcer_outcome(
        make_exam(conclusion="Normal antrum. " * 70_000)
    )


def test_unparsed_generated_narrative_does_not_exclude_exam():
    assert get_ulcer_outcome(make_exam(text=make_narrative("Zq 4711", "generated"))) == "no"


@pytest.mark.parametrize(
    "attachment",
    [
        {"url": "Binary/lost"},
        {"url": "https://files.example/smith-1970.pdf"},
        {"title": "Report"},
        make_attachment(""),
        {"contentType": "text/plain", "data": "not base64!"},
        make_attachment(b"\xff\xd8\xff", "image/jpeg"),
    ],
)
def test_unreadable_attachment_excludes_exam(attachment):
    reason = get_ulcer_outcome(make_exam(presentedForm=[attachment]))
    assert reason not in ("yes", "no")
    assert "smith" not in reason


def test_basis_contains_results_and_binaries_but_not_contained_resources():
    contained_result = make_observation("in", ULCER_CODE, subject=None, valueBoolean=False)
    result = make_observation("o1", ULCER_CODE, valueBoolean=False)
    report = make_exam(
        contained=[contained_result],
        result=[make_reference("#in"), make_reference(result)],
        presentedForm=[{"url": "Binary/b1"}],
    )
    [row] = extract_exam_rows(make_patient(), report, result, BINARY)
    assert row["basis"] == ["DiagnosticReport/e1", "Binary/b1", "Observation/o1", "Patient/p1"]
