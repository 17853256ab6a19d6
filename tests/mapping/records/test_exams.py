import pytest

from tests.support.fhir_builders import (
    CANCER,
    CPT,
    LOCAL,
    ULCER,
    extract_exam_outcomes,
    extract_exam_rows,
    extract_features,
    make_attachment,
    make_concept,
    make_condition,
    make_deletion,
    make_document,
    make_exam,
    make_observation,
    make_patient,
    make_procedure,
    make_reference,
    make_text_exam,
)

REPORT, DOCUMENT, PROCEDURE = "DiagnosticReport/e1", "DocumentReference/d1", "Procedure/pr1"
ULCER_TEXT = "Ulcer on the lesser curvature of the stomach."
GENERIC_TYPE = {"text": "Procedure note"}
ONE_MONTH_LATER = "2022-07-15"


def get_outcomes(*resources):
    return extract_exam_outcomes(make_patient(), *resources)


@pytest.mark.parametrize(
    ("text", "expected"), [(ULCER_TEXT, "gastric_ulcer"), ("Normal stomach.", "clear")]
)
@pytest.mark.parametrize(
    ("make", "source"), [(make_document, DOCUMENT), (make_procedure, PROCEDURE)]
)
def test_document_or_procedure_alone_is_an_exam(make, source, text, expected):
    assert get_outcomes(make(text=text)) == {source: expected}


@pytest.mark.parametrize(
    ("elements", "is_exam"),
    [
        ({"description": "Magnetic capsule endoscopy report"}, True),
        ({"context": {"event": [make_concept("0651T", CPT)]}}, True),
        ({"description": "Consent for magnetic capsule endoscopy"}, False),
        ({"description": "Knee arthroscopy"}, False),
    ],
)
def test_document_of_generic_type_is_classified_by_title_or_event(elements, is_exam):
    outcomes = get_outcomes(make_document(text=ULCER_TEXT, type=GENERIC_TYPE, **elements))
    assert outcomes == ({DOCUMENT: "gastric_ulcer"} if is_exam else {})


def test_procedure_without_note_or_report_is_no_exam():
    assert get_outcomes(make_procedure(text=None)) == {}


def test_reason_of_procedure_is_not_a_finding():
    reasons = {
        "reasonCode": [make_concept(ULCER)],
        "reasonReference": [{"display": "Gastric polyp"}],
    }
    assert get_outcomes(make_procedure(**reasons)) == {PROCEDURE: "clear"}


@pytest.mark.parametrize(
    "copy",
    [
        make_document(text=ULCER_TEXT),
        make_document(text=ULCER_TEXT, day="2022-06-14"),
        make_document(text=ULCER_TEXT, day="2022-06-18"),
        make_document(text=ULCER_TEXT, docStatus="preliminary"),
        make_document(
            text=ULCER_TEXT, day=ONE_MONTH_LATER, context={"related": [make_reference(REPORT)]}
        ),
        make_document(
            text=ULCER_TEXT,
            day=ONE_MONTH_LATER,
            context={"encounter": [make_reference("Encounter/v1")]},
        ),
        make_document(
            text=ULCER_TEXT, type=GENERIC_TYPE, context={"related": [make_reference(REPORT)]}
        ),
        make_procedure(text=ULCER_TEXT),
        make_procedure(text=ULCER_TEXT, day=ONE_MONTH_LATER, report=[make_reference(REPORT)]),
    ],
)
def test_copy_adds_its_lesion_to_the_report(copy):
    report = make_text_exam(encounter=make_reference("Encounter/v1"))
    features = extract_features(make_patient(), copy, report)
    [row] = features.frames["lesion"].to_dicts()
    copy_reference = make_reference(copy)["reference"]
    assert (row["source"], row["gastric_ulcer"]) == (REPORT, "yes")
    assert copy_reference in row["basis"]
    assert features.invalid_index_events == {copy_reference}


def test_exams_of_other_days_patients_or_reports_stay_separate():
    assert get_outcomes(
        make_text_exam(),
        make_text_exam(ULCER_TEXT, "e2"),
        make_document(day=ONE_MONTH_LATER),
        make_procedure(day=ONE_MONTH_LATER),
        make_patient("p2"),
        make_procedure("pr2", patient="p2"),
    ) == {
        REPORT: "clear",
        "DiagnosticReport/e2": "gastric_ulcer",
        DOCUMENT: "clear",
        "Procedure/pr2": "clear",
    }


@pytest.mark.parametrize(
    "reports",
    [
        [make_text_exam(ULCER_TEXT, code=GENERIC_TYPE)],
        [make_document(text=ULCER_TEXT, type=GENERIC_TYPE)],
        [
            make_text_exam(None, code=GENERIC_TYPE, result=[make_reference("Observation/o1")]),
            make_observation("o1", {"text": "Findings"}, valueString=ULCER_TEXT, subject=None),
        ],
    ],
)
def test_procedure_reads_its_linked_report(reports):
    procedure = make_procedure(text=None, report=[make_reference(reports[0])])
    assert get_outcomes(procedure, *reports) == {PROCEDURE: "gastric_ulcer"}


def test_procedure_reads_its_contained_report():
    report = make_text_exam(ULCER_TEXT, subject=None)
    procedure = make_procedure(text=None, report=[{"reference": "#e1"}], contained=[report])
    assert get_outcomes(procedure) == {PROCEDURE: "gastric_ulcer"}


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ([], "report_not_found"),
        ([make_text_exam(status="entered-in-error")], "report_not_found"),
        ([make_text_exam(code=GENERIC_TYPE, patient="p2")], "report_not_found"),
        ([make_text_exam(code=GENERIC_TYPE, status="preliminary")], "report_status_unknown"),
    ],
)
def test_procedure_with_unusable_report_is_not_scored(reports, expected):
    procedure = make_procedure(report=[make_reference(REPORT)])
    assert get_outcomes(procedure, *reports) == {PROCEDURE: expected}


def test_presented_form_may_reference_a_document():
    report = make_text_exam(None, presentedForm=[{"url": DOCUMENT}])
    document = make_document(text=ULCER_TEXT, type=GENERIC_TYPE)
    assert get_outcomes(report, document) == {REPORT: "gastric_ulcer"}
    assert get_outcomes(report) == {REPORT: "report_not_found"}


@pytest.mark.parametrize(
    "make_with_text",
    [
        lambda text: [make_text_exam(text, status="unknown")],
        lambda text: [make_text_exam(text, status=None)],
        lambda text: [make_text_exam(text, status="F")],
        lambda text: [make_document(text=text, status=None)],
        lambda text: [make_procedure(text=text, status="stopped")],
        lambda text: [make_text_exam(status="preliminary"), make_document(text=text)],
        lambda text: [make_text_exam(None, status="registered"), make_procedure(text=text)],
    ],
)
def test_exam_of_unknown_status_keeps_its_lesion_and_is_never_clear(make_with_text):
    assert [*get_outcomes(*make_with_text(ULCER_TEXT)).values()] == ["gastric_ulcer"]
    assert [*get_outcomes(*make_with_text("Normal stomach.")).values()] == ["report_status_unknown"]


@pytest.mark.parametrize(
    "elements",
    [{"status": "superseded"}, {"status": "entered-in-error"}, {"docStatus": "entered-in-error"}],
)
def test_void_document_is_not_read(elements):
    document = make_document(text=ULCER_TEXT, **elements)
    assert get_outcomes(document) == {}
    assert get_outcomes(document, make_text_exam()) == {REPORT: "clear"}


def test_unreadable_copy_excludes_a_report_without_complete_rendition():
    scan = make_document(text=make_attachment(b"\xff\xd8\xff", "image/jpeg"))
    rendered = make_text_exam(presentedForm=[make_attachment("Normal stomach.")])
    assert get_outcomes(make_text_exam(), scan) == {REPORT: "attachment_is_image"}
    assert get_outcomes(rendered, scan) == {REPORT: "clear"}


def test_gastric_cancer_by_the_exam_date_excludes_only_an_exam_without_lesion():
    earlier, later = (make_condition(code=CANCER, day=day) for day in ("2021-01-05", "2022-06-16"))
    [row] = extract_exam_rows(make_patient(), make_exam(), earlier)
    assert "gastric cancer" in row["not_scored"]
    assert "Condition/c1" in row["basis"]
    [flagged] = extract_exam_rows(make_patient(), make_exam(codes=[ULCER]), earlier)
    assert flagged["not_scored"] is None
    assert get_outcomes(make_exam(), later) == {REPORT: "clear"}


def test_invalid_index_events_need_positive_evidence():
    features = extract_features(
        make_patient(),
        make_exam(),
        make_exam("void", status="entered-in-error"),
        make_exam("recoded", code=make_concept("91110", CPT)),
        make_exam("unmapped", code=make_concept("X9", LOCAL)),
        make_exam("uncoded", code=None),
        make_procedure(text=None),
        make_document(status="superseded"),
        make_exam("deleted"),
        make_deletion("DiagnosticReport/deleted"),
        make_exam("broken", status="cancelled"),
        make_exam("broken", conclusion=5),
    )
    assert features.invalid_index_events == {
        f"DiagnosticReport/{name}" for name in ("void", "recoded", "deleted")
    }


def test_procedure_without_note_leaves_its_report_pending():
    procedure = make_procedure(text=None, report=[make_reference(REPORT)])
    outcomes = get_outcomes(make_text_exam(status="preliminary"), procedure)
    assert outcomes == {REPORT: "report_not_final"}


@pytest.mark.parametrize(
    ("exam", "expected"),
    [
        (make_text_exam(ULCER_TEXT, issued=5, encounter="v1"), "gastric_ulcer"),
        (make_text_exam(conclusionCode=[{"coding": 5}]), "invalid_resource"),
        (make_text_exam(contained=[{"resourceType": "Condition", "note": 5}]), "invalid_resource"),
        (make_text_exam(f"{ULCER_TEXT}\ud800"), "gastric_ulcer"),
        (make_document(text=ULCER_TEXT, context=[]), "gastric_ulcer"),
        (make_procedure(bodySite="stomach"), "invalid_resource"),
    ],
)
def test_invalid_exam_is_listed_with_its_readable_findings(exam, expected):
    source = make_reference(exam)["reference"]
    assert get_outcomes(exam) == {source: expected}
    features = extract_features(make_patient(), exam)
    assert [issue.resource for issue in features.problems] == [source]
    assert features.summaries["has_input_errors"].to_list() == [True]


def test_invalid_report_of_another_kind_is_only_a_data_issue():
    features = extract_features(make_patient(), make_exam(code=GENERIC_TYPE, issued=5))
    assert (len(features.problems), features.summaries.height) == (1, 0)


@pytest.mark.parametrize(
    ("earlier_exam", "expected"),
    [
        (make_text_exam("A 4 cm mass in the gastric antrum.", "e0"), "inconclusive_report"),
        (make_text_exam(None, "e0", presentedForm=[{"url": "Binary/absent"}]), "clear"),
    ],
)
def test_mass_in_an_earlier_exam_excludes_a_normal_one(earlier_exam, expected):
    outcomes = get_outcomes(make_text_exam(day=ONE_MONTH_LATER), earlier_exam)
    assert outcomes[REPORT] == expected


def test_superseded_document_is_invalid_once_its_successor_is_present():
    successor = make_document(
        "d2", relatesTo=[{"code": "replaces", "target": make_reference(DOCUMENT)}]
    )
    features = extract_features(make_patient(), make_document(status="superseded"), successor)
    assert features.invalid_index_events == {DOCUMENT}
