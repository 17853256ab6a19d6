from gastrorisk_mapping import find_index_events, find_missing_references, get_reference_edges
from tests.support.fhir_builders import (
    FEATURE,
    ULCER,
    flatten_resources,
    load_bundled_mapping,
    make_concept,
    make_condition,
    make_document,
    make_exam,
    make_observation,
    make_patient,
    make_procedure,
    make_questionnaire_response,
    make_reference,
    make_resource,
)

MERGED_PATIENT = make_patient(
    link=[{"other": make_reference("Patient/new"), "type": "replaced-by"}]
)


def test_find_index_events_returns_exams_and_sessions_of_any_status():
    table = flatten_resources(
        MERGED_PATIENT,
        make_exam(status="cancelled"),
        make_questionnaire_response(patient="p2"),
        make_observation("o1", make_concept("salt", FEATURE), "p3"),
        make_exam("labs", "p4", code={"text": "Blood count"}),
        make_condition(patient="p5"),
    )
    assert find_index_events(table, load_bundled_mapping()) == {
        *("DiagnosticReport/e1", "QuestionnaireResponse/q1", "Observation/o1")
    }


def test_find_missing_references_omits_loaded_resources_and_other_servers():
    results = [
        "Observation/held",
        "Observation/o2/_history/1",
        "https://else.example/Observation/3",
    ]
    table = flatten_resources(
        MERGED_PATIENT,
        make_exam(
            result=[*map(make_reference, results), make_reference("#in")],
            presentedForm=[{"url": "Binary/b1"}],
        ),
        make_observation(
            "held", make_concept(ULCER), hasMember=[make_reference("Observation/member")]
        ),
        make_exam("e2", subject={"identifier": {"system": "urn:mrn", "value": "7"}}),
        make_exam("labs", code={"text": "Blood count"}, result=[make_reference("Observation/hb")]),
        base_url="https://ehr.example/fhir",
    )
    assert find_missing_references(table, load_bundled_mapping()) == {
        *("Patient/new", "Observation/o2", "Observation/member", "Binary/b1"),
        "Patient?identifier=urn:mrn|7",
    }


def test_get_reference_edges_formats_logical_reference_alike_in_both_directions():
    mrn = {"system": "urn:mrn", "value": "7"}
    table = flatten_resources(
        make_patient(identifier=[mrn]),
        make_exam(subject={"identifier": mrn}, result=[make_reference("Observation/o")]),
    )
    assert set(get_reference_edges(table).iter_rows()) >= {
        ("DiagnosticReport/e1", "Patient?identifier=urn:mrn|7", True),
        ("DiagnosticReport/e1", "Observation/o", True),
        ("Patient/p1", "Patient?identifier=urn:mrn|7", False),
    }


def test_find_index_events_returns_documents_and_procedures_with_content():
    table = flatten_resources(make_document(), make_procedure(), make_procedure("billed", None))
    assert find_index_events(table, load_bundled_mapping()) == {
        *("DocumentReference/d1", "Procedure/pr1")
    }


def test_links_of_an_exam_are_missing_references_and_edges():
    table = flatten_resources(
        make_patient(link=[{"other": make_reference("Patient/linked"), "type": "seealso"}]),
        make_exam(basedOn=[make_reference("ServiceRequest/s1"), make_reference("CarePlan/c1")]),
        make_document(text={"url": "Binary/copy"}),
        make_procedure(report=[make_reference("DiagnosticReport/absent")]),
        make_document("letter", {"url": "Binary/letter"}, type={"text": "Clinic letter"}),
    )
    expected = {"Patient/linked", "ServiceRequest/s1", "DiagnosticReport/absent"}
    expected |= {"Binary/copy", "Binary/letter"}
    assert find_missing_references(table, load_bundled_mapping()) == expected
    assert set(get_reference_edges(table)["reference"]) == {*expected, "Patient/p1"}


def test_results_of_a_generic_report_are_required_only_if_an_exam_links_it():
    report = make_exam(code={"text": "Study report"}, result=[make_reference("Observation/o1")])
    linked, unlinked = (
        flatten_resources(make_patient(), report, make_procedure(report=links))
        for links in ([make_reference(report)], None)
    )
    assert find_missing_references(linked, load_bundled_mapping()) == {"Observation/o1"}
    assert find_missing_references(unlinked, load_bundled_mapping()) == set()
    assert "Observation/o1" in get_reference_edges(linked)["reference"]


def test_find_missing_references_omits_patients_without_index_event():
    table = flatten_resources(
        make_document("letter", {"url": "Binary/b1"}, type={"text": "Clinic letter"}),
        make_resource(
            "Patient", "p1", link=[{"other": {"reference": "Patient/p2"}, "type": "refer"}]
        ),
    )
    assert find_missing_references(table, load_bundled_mapping()) == set()
