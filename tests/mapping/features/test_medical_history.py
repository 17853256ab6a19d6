import pytest

from tests.support.fhir_builders import (
    ATROPHY,
    CANCER,
    FEATURE,
    LOCAL,
    LOINC,
    SNOMED,
    extract_features,
    extract_session_rows,
    make_attachment,
    make_concept,
    make_condition,
    make_exam,
    make_interpretation,
    make_observation,
    make_patient,
    make_quantity,
    make_questionnaire_response,
    make_reference,
    make_resource,
)

SCAN = make_attachment(b"\xff\xd8\xff", "image/jpeg")
STOMACH = make_concept("69695003", SNOMED)


@pytest.mark.parametrize(
    ("record", "is_excluded"),
    [
        (make_condition(code=CANCER, day="2010"), True),
        (make_condition(code=ATROPHY, day=None), True),
        (make_condition(code="K31.A0", verification="provisional"), True),
        (make_condition(code={"text": "Personal history of gastric cancer"}), True),
        (make_condition(code={"text": "肠化生"}), True),
        (make_condition(code={"text": "Barrett's oesophagus with intestinal metaplasia"}), False),
        (make_exam(codes=[ATROPHY]), True),
        (make_exam(codes=[], conclusion="胃窦肠化", day="2020-01-01"), True),
        (
            make_exam(codes=[], code={"text": "Histology"}, conclusion="Gastric adenocarcinoma"),
            True,
        ),
        (make_exam(codes=[CANCER], code={"text": "CT of the abdomen"}), True),
        (
            make_exam(codes=[], code={"text": "Histology"}, conclusion="Colonic adenocarcinoma"),
            False,
        ),
        (make_exam(codes=[CANCER], day="2022-06-16"), False),
        (make_exam(codes=[CANCER], status="entered-in-error"), False),
        (make_condition(code=CANCER, day="2022-01-01", recordedDate="2022-07-01"), False),
        (make_condition(code=CANCER, verification="refuted"), False),
        (make_condition(code={"text": "Family history of gastric cancer"}), False),
        (make_condition(code="K25.9"), False),
    ],
)
def test_exclusion_diagnosis_excludes_session(record, is_excluded):
    [row] = extract_session_rows(make_patient(), make_questionnaire_response(), record)
    assert (row["not_scored"] or "").startswith("a lesion on record") == is_excluded
    assert (make_reference(record)["reference"] in row["basis"]) == is_excluded


def make_text_condition(text, **elements):
    return make_condition(code={"text": text}, **elements)


def get_exclusion_messages(records):
    """Return `not_scored` for a session with each resource or list in `records`, in one batch."""
    resources = []
    for record_index, record in enumerate(records):
        id = f"p{record_index:03}"
        resources += [make_patient(id), make_questionnaire_response(f"q{id}", id)]
        for resource_index, resource in enumerate(record if isinstance(record, list) else [record]):
            resources.append(
                resource
                | {"id": f"{id}-{resource_index}", "subject": make_reference(f"Patient/{id}")}
            )
    return [row["not_scored"] for row in extract_session_rows(*resources)]


def get_lesion_exclusion_flags(records):
    return ["lesion on record" in (message or "") for message in get_exclusion_messages(records)]


def test_possible_exclusion_diagnosis_excludes_session():
    texts = ["Magenkarzinom", "Cáncer gástrico", "胃がん", "위암", "Рак желудка", "rak żołądka"]
    texts += ["Atrophische Gastritis", "Intestinale Metaplasie", "Stomach tumour", "Magen-Ca"]
    records = [
        *map(make_text_condition, texts),
        make_text_condition(
            "Adenocarcinoma", bodySite=[{"text": "Gastric antrum"}, {"text": "Gastric body"}]
        ),
        make_condition(code="Z85.028"),
        make_observation("o1", make_concept(CANCER), status="preliminary"),
        make_questionnaire_response(answers={"gastric_cancer": "yes"}),
        make_condition(code=make_concept(CANCER, None)),
        make_exam(codes=[], conclusion="Magenkarzinom im Antrum"),
        make_exam(codes=[], code={"text": "CT of the abdomen"}, conclusion="Gastric cancer."),
        make_resource("Procedure", "s1", status="completed", reasonCode=[make_concept(CANCER)]),
    ]
    assert get_lesion_exclusion_flags(records) == [True] * len(records)


def test_other_diagnoses_and_family_history_do_not_exclude_session():
    texts = ["Hypertonie", "Mammakarzinom", "Magenschmerzen", "Gastrocnemius atrophy", "胃癌筛查"]
    question = make_concept("family_history_gastric_cancer", FEATURE, "Magenkrebs in der Familie")
    records = [
        *map(make_text_condition, texts),
        make_text_condition("Magenkarzinom", verification="refuted"),
        make_questionnaire_response(answers={"gastric_cancer": "no"}),
        make_text_condition("Magenkarzinom", day="2022-06-16"),
        make_condition(code=make_concept("Z80.0", text="Gastric cancer")),
        make_observation("o1", question, valueBoolean=True),
        make_observation("o1", question, valueString="Vater"),
        make_observation("o1", {"text": "Magenkarzinom"}, valueBoolean=False),
    ]
    assert get_lesion_exclusion_flags(records) == [False] * len(records)


def make_report(name, day="2022-02-01", codes=(), **elements):
    return make_exam(codes=codes, day=day, code={"text": name}, **elements)


def make_procedure(name, day="2022-01-25", **elements):
    defaults = {"status": "completed", "code": {"text": name}, "performedDateTime": day}
    return make_resource("Procedure", "s1", **defaults | elements)


def make_notes(text, **elements):
    return [{"text": text, **elements}]


def test_unreadable_gastric_report_excludes_session():
    records = [
        make_exam(codes=[], presentedForm=[SCAN]),
        make_exam(codes=[], code=make_concept("28014-9", LOINC), presentedForm=[SCAN]),
        make_report("Gastroskopie", presentedForm=[SCAN]),
        make_report("胃镜", conclusion="See attached report", presentedForm=[SCAN]),
        make_report("Capsule endoscopy", presentedForm=[SCAN]),
        make_report("Gastric biopsy", codes=["K29.5"], presentedForm=[SCAN]),
        make_report("Pathology", specimen=[{"display": "Antral biopsy"}], presentedForm=[SCAN]),
        make_report("Pathology", presentedForm=[SCAN | {"title": "胃窦活检"}]),
        [make_report("Pathology", presentedForm=[SCAN]), make_procedure("EGD")],
        make_report("Gastroscopy", presentedForm=[{"url": "Binary/lost"}]),
        make_report("Gastroscopy", result=[make_reference("Observation/lost")]),
        make_report("Gastroscopy", conclusionCode=[make_concept("77", LOCAL)]),
        make_report("Gastroscopy", conclusion="Adenokarzinom."),
        make_report("胃镜", conclusion="胃窦隆起，性质待定"),
        make_report("Gastric biopsy", conclusion="High-grade dysplasia"),
    ]
    messages = get_exclusion_messages(records)
    assert messages[0] == (
        "a report may hold a gastric cancer, atrophy or metaplasia: DiagnosticReport/p000-0 "
        "(an attachment is a scan or picture, with no text to read)"
    )
    assert [(message or "").startswith("a report may hold") for message in messages] == [
        True
    ] * len(records)


def test_non_gastric_scan_or_image_beside_conclusion_does_not_exclude_session():
    specimens = [{"display": "Stomach"}, {"display": "Colon"}]
    records = [
        make_report(
            "Gastroscopy", conclusion="Chronic superficial gastritis.", presentedForm=[SCAN]
        ),
        make_report("Gastroscopy", day="2022-06-16", presentedForm=[SCAN]),
        make_report("Gastroscopy", status="cancelled", presentedForm=[SCAN]),
        make_report("Gastroscopy", status="registered"),
        make_report("Gastroscopy", conclusion="Fundus normal, antrum hidden by food."),
        make_report("Gastroscopy", codes=["K26.9"]),
        make_report("CT of the chest", presentedForm=[SCAN]),
        make_report("Pathology", presentedForm=[SCAN]),
        make_report(
            "Pathology", specimen=specimens, conclusion="Stomach: gastritis. Colon: adenoma."
        ),
        [make_report("Pathology", presentedForm=[SCAN]), make_procedure("EGD", "2021-12-01")],
        [make_report("Colon biopsy", presentedForm=[SCAN]), make_procedure("EGD")],
        [
            make_report("Pathology", conclusion="Negative for dysplasia or malignancy."),
            make_procedure("EGD"),
        ],
    ]
    assert get_exclusion_messages(records) == [None] * len(records)


def test_lesion_in_note_or_detail_excludes_session():
    records = [
        make_text_condition("Dyspepsia", note=make_notes("Known gastric cancer, declined surgery")),
        make_text_condition("Dyspepsie", note=make_notes("Z.n. Magenkarzinom")),
        make_text_condition("Anaemia", note=make_notes("Too long. " * 100_001)),
        make_text_condition("Anaemia", note=make_notes("Intestinal metaplasia on biopsy")),
        make_text_condition("慢性胃炎", note=make_notes("病理示萎缩", time="2022-06-15T10:00:00Z")),
        make_condition(code="K25.9", note=make_notes("Doing well.\n\nBiopsy: adenocarcinoma")),
        make_condition(code=None, text={"status": "generated", "div": "<div>Gastric cancer</div>"}),
        make_condition(code="K29.5", stage=[{"summary": {"text": "OLGA III"}}]),
        make_condition(code="K29.5", evidence=[{"code": [{"text": "Atrophy"}]}]),
        make_procedure("Gastroscopy", note=make_notes("Severe atrophy")),
        make_procedure("Gastroscopy", outcome={"text": "Adenocarcinoma"}),
        make_procedure("Resection", reasonReference=[{"display": "Gastric cancer"}]),
        make_observation("o1", {"text": "Gastric biopsy"}, note=make_notes("Adenocarcinoma")),
        make_observation(
            "o1",
            make_concept(CANCER),
            valueBoolean=False,
            interpretation=make_interpretation("POS"),
        ),
        make_observation(
            "o1", {"text": "Diagnosis"}, valueCodeableConcept=make_concept(CANCER, LOCAL)
        ),
        make_report("Pathology", conclusion="Chronic inflammation with intestinal metaplasia"),
        [make_report("Pathology", conclusion="Adenocarcinoma"), make_procedure("EGD")],
    ]
    assert get_lesion_exclusion_flags(records) == [True] * len(records)


def test_note_without_lesion_does_not_exclude_session():
    explanatory_notes = make_notes(
        "H. pylori is associated with atrophic gastritis and gastric cancer."
    )
    screening = "Special screening examination for neoplasm of stomach"
    records = [
        make_condition(code="Z80.0", note=make_notes("Stomach cancer, age 60")),
        make_text_condition("Family history of cancer", note=make_notes("Gastric cancer at 60")),
        make_text_condition("Dyspepsia", note=make_notes("Father died of gastric cancer.")),
        make_text_condition(
            "Gastritis", note=make_notes("No atrophy or metaplasia. Worried about cancer.")
        ),
        make_text_condition("Gastritis", note=make_notes("History of breast cancer.")),
        make_text_condition(
            "Gastritis", day="2020", note=make_notes("Atrophy", time="2022-06-16T10:00:00Z")
        ),
        make_text_condition("Back pain", note=make_notes("Atrophy of the left thigh")),
        make_text_condition("Breast cancer", note=make_notes("Stomach pain after chemotherapy")),
        make_text_condition(
            "Barrett's oesophagus", note=make_notes("Intestinal metaplasia on biopsy")
        ),
        make_text_condition("Dyspepsia", verification="refuted", note=make_notes("Gastric cancer")),
        make_condition(code=make_concept("Z12.0", display=screening)),
        make_observation(
            "o1", make_concept("29891-9", LOINC), valueString="negative", note=explanatory_notes
        ),
        make_observation("o1", {"text": "胃癌抗原"}, valueString="<1.5"),
    ]
    assert get_exclusion_messages(records) == [None] * len(records)


def test_lesion_in_any_questionnaire_excludes_session_unless_about_relative():
    def make_other_response(text, answer, **elements):
        return make_questionnaire_response(
            questionnaire="urn:other", item=[{"text": text, **answer}], **elements
        )

    yes, never = (
        {"answer": [value]} for value in ({"valueBoolean": True}, {"valueString": "Never"})
    )
    excluding = [
        make_other_response("Have you ever had stomach cancer?", yes),
        make_other_response("Past illnesses", {"answer": [{"valueString": "萎缩性胃炎"}]}),
        make_questionnaire_response(
            answers={"stomach_surgery": {"valueString": "Gastrectomy for gastric cancer"}}
        ),
    ]
    not_excluding = [
        make_other_response("Have you ever had stomach cancer?", never),
        make_other_response("Have you ever had stomach cancer?", yes, day="2022-06-16"),
        make_other_response("Has anyone in your family had stomach cancer?", yes),
        make_other_response("Family history", {"item": [{"text": "Stomach cancer", **yes}]}),
        make_other_response("是否同意参加胃癌筛查", yes),
    ]
    assert get_lesion_exclusion_flags(excluding + not_excluding) == [True] * len(excluding) + [
        False
    ] * len(not_excluding)


def make_contained_conditions(code=CANCER, **elements):
    return [make_condition("in", code, **{"day": None, "subject": None} | elements)]


def test_contained_diagnosis_defaults_to_date_of_container():
    biopsy = make_report("Pathology", conclusion="Gastric adenocarcinoma", subject=None)
    result = make_observation("in", make_concept(CANCER), subject=None, day=None)
    excluding = [
        make_procedure("Resection", contained=make_contained_conditions()),
        make_procedure("Resection", "2023", contained=make_contained_conditions(day="2021")),
        make_procedure("Gastroscopy", contained=[biopsy]),
        make_report("CT", contained=make_contained_conditions()),
        make_report("CT", contained=[result]),
        make_observation(
            "o1",
            make_concept("7", LOCAL),
            valueQuantity=make_quantity(9, "g"),
            contained=make_contained_conditions(),
        ),
        make_resource(
            "Encounter", "v1", status="finished", contained=make_contained_conditions(ATROPHY)
        ),
    ]
    not_excluding = [
        make_procedure("Resection", "2023", contained=make_contained_conditions()),
        make_procedure(
            "Resection", status="entered-in-error", contained=make_contained_conditions()
        ),
        make_procedure("Resection", contained=make_contained_conditions(verification="refuted")),
        make_procedure(
            "Resection",
            contained=make_contained_conditions(subject=make_reference("Patient/other")),
        ),
        make_resource(
            "Encounter", "v1", period={"start": "2023-01-01"}, contained=make_contained_conditions()
        ),
        make_resource(
            "FamilyMemberHistory",
            "f1",
            patient=make_reference("Patient/p012"),
            contained=make_contained_conditions(),
        ),
    ]
    assert get_lesion_exclusion_flags(excluding + not_excluding) == [True] * len(excluding) + [
        False
    ] * len(not_excluding)


def test_body_site_supplies_organ_of_diagnosis():
    excluding = [
        make_text_condition("Adenocarcinoma", bodySite=[STOMACH]),
        make_text_condition(
            "Mucosal atrophy", bodySite=[{"text": "Liver"}, make_concept("66051006", SNOMED)]
        ),
        make_text_condition(
            "Carcinoma", bodySite=[make_concept("69695003", SNOMED, "Stomach", "Site A")]
        ),
        make_text_condition("Adenocarcinoma", bodySite=[make_concept("C16.3", "urn:icd-o")]),
        make_text_condition("Adenocarcinoma", bodySite=[make_concept("S12", LOCAL)]),
        make_condition(code="C80.1", bodySite=[{"text": "Magen"}]),
        make_condition(code=make_concept("7", LOCAL), bodySite=[STOMACH]),
        make_procedure("Excision of carcinoma", bodySite=[STOMACH]),
        make_observation("o1", {"text": "Histology"}, valueString="Carcinoma", bodySite=STOMACH),
        make_observation(
            "o1", {"text": "Result"}, valueString="Atrophy", specimen={"display": "胃窦"}
        ),
    ]
    not_excluding = [
        make_text_condition("Carcinoma", bodySite=[{"text": "Breast"}]),
        make_text_condition("Breast cancer", bodySite=[make_concept("S12", LOCAL)]),
        make_condition(code="C50.9", bodySite=[make_concept("S12", LOCAL)]),
        make_text_condition("Metaplasia", bodySite=[make_concept("32849002", SNOMED)]),
        make_text_condition("Pain", bodySite=[STOMACH]),
        make_condition(code="D13.1", bodySite=[STOMACH]),
    ]
    assert get_lesion_exclusion_flags(excluding + not_excluding) == [True] * len(excluding) + [
        False
    ] * len(not_excluding)


def make_document(name=None, attachment=None, **elements):
    defaults = {
        "status": "current",
        "subject": make_reference("Patient/p1"),
        "date": "2021-03-04T08:00:00Z",
        "type": name and {"text": name},
        "content": [{"attachment": attachment or SCAN}],
    }
    return make_resource("DocumentReference", "d1", **defaults | elements)


def make_encounter(reason, day="2021-03-04", **elements):
    defaults = {"status": "finished", "period": {"start": day}, "reasonCode": reason and [reason]}
    return make_resource("Encounter", "v1", **defaults | elements)


def make_coded_condition(code, system, **elements):
    return make_condition(code=make_concept(code, system, **elements), day="2019-05-01")


ICD_9 = "http://hl7.org/fhir/sid/icd-9-cm"
ICD_10_CM = "http://hl7.org/fhir/sid/icd-10-cm"
ICD_11 = "http://id.who.int/icd/release/11/mms"
ORIGINAL_TEXT = "http://hl7.org/fhir/StructureDefinition/originalText"
NULL_FLAVOR = "http://terminology.hl7.org/CodeSystem/v3-NullFlavor"

CANCER_RECORDS = [
    make_coded_condition("151.4", ICD_9),
    make_coded_condition("V1004", "urn:oid:2.16.840.1.113883.6.103"),
    make_coded_condition("2B72.Z", ICD_11),
    make_coded_condition("2D4Z&XA7UE1", ICD_11),
    make_coded_condition("C49.A2", ICD_10_CM),
    *(make_condition(code=code) for code in ("Z85.002", "K92.800x002", "K31.821", "C85.900x023")),
    make_condition(code="Z85.0"),
    make_text_condition("Magenkarzinom"),
    make_text_condition("胃粘膜不典型增生"),
    make_condition(
        code=make_concept("OTH", NULL_FLAVOR)
        | {"extension": [{"url": ORIGINAL_TEXT, "valueString": "Carcinoma of the stomach"}]}
    ),
    make_encounter(make_concept(CANCER)),
    make_encounter(None, diagnosis=[{"condition": {"display": "Gastric cancer"}}]),
    make_resource("ServiceRequest", "s1", status="active", reasonCode=[make_concept(CANCER)]),
    make_document("Discharge summary", make_attachment("Treated for gastric adenocarcinoma.")),
    make_document(description="Gastric cancer"),
    make_report("CT of the abdomen", presentedForm=[make_attachment("Known gastric carcinoma.")]),
    make_report("PET", text={"status": "additional", "div": "<div>Gastric cancer</div>"}),
    make_observation("o1", {"text": "Letter"}, valueAttachment=make_attachment("Gastric cancer.")),
    make_observation("o1", {"text": "Pathology"}, valueString="Gastric adenocarcinoma"),
]
UNREADABLE_RECORDS = [
    make_coded_condition("DX-40", LOCAL),
    make_coded_condition("DX-40", LOCAL, display="DX-40"),
    make_coded_condition("38341003", SNOMED),
    make_coded_condition("OTH", NULL_FLAVOR),
    make_condition(code="K29.5", stage=[{"summary": make_concept("3", LOCAL)}]),
    make_encounter(make_concept("DX-40", LOCAL)),
    make_report("CT of the abdomen", conclusionCode=[make_concept("DX-40", LOCAL)]),
    make_report("Gastric biopsy", presentedForm=[SCAN]),
    make_observation("o1", make_concept("DX-40", LOCAL), valueBoolean=True),
    make_observation("o1", {"text": "Diagnosis"}, valueCodeableConcept=make_concept("40", LOCAL)),
    make_document("Oncology letter"),
    make_document("Outside record", description="Stomach operation"),
]
PRECURSOR_RECORDS = [
    make_coded_condition("535.10", ICD_9),
    make_coded_condition("DA42.73", ICD_11),
    make_condition(code="K31.801"),
    make_text_condition("Atrophische Gastritis"),
    make_observation("o1", {"text": "OLGA stage"}, valueInteger=3),
    make_observation("o1", make_concept("STAGE", LOCAL), valueInteger=3),
]
ORDINARY_RECORDS = [
    make_coded_condition("38341003", SNOMED, display="Hypertension"),
    make_coded_condition("DX-7", LOCAL, text="Low back pain"),
    make_coded_condition("401.9", ICD_9),
    make_coded_condition("BA00", ICD_11),
    make_condition(code="K31.811"),
    make_condition(code=make_concept("Z85.0", text="Colon cancer, resected")),
    make_procedure("Eye surgery", code=make_concept("15.11", ICD_9)),
    make_observation("o1", {"text": "OLGA stage"}, valueInteger=0),
    make_observation("o1", {"text": "OLGA stage"}, valueString="0"),
    make_observation("o1", make_concept("K", LOCAL), valueQuantity=make_quantity(4, "mmol/L")),
    make_observation("o1", make_concept("DX-40", LOCAL), valueBoolean=False),
    make_observation("o1", make_concept("P", LOCAL, "Pain score"), valueInteger=3),
    make_encounter({"text": "Annual check-up"}),
    make_encounter({"text": "Screening for gastric cancer"}),
    make_encounter(make_concept(CANCER), status="entered-in-error"),
    make_report("Chest X-ray", presentedForm=[SCAN]),
    make_report("Chest X-ray", presentedForm=[make_attachment("Clear lungs. No mass.")]),
    make_document("Insurance card"),
    make_observation("o1", {"text": "ECG"}, valueAttachment=SCAN),
    make_document("Consent to gastroscopy"),
    make_document("Progress note", make_attachment("Her father died of gastric cancer.")),
    make_document(description="Gastric cancer", status="entered-in-error"),
]


def extract_outcomes(records):
    """Return for each record: is a session excluded, is an exam excluded, is cancer on record."""
    resources = []
    for index, record in enumerate(records):
        id = f"p{index:03}"
        resources += [make_patient(id), make_questionnaire_response(f"q{id}", id)]
        resources += [make_exam(f"e{id}", id)]
        resources += [record | {"id": f"r{id}", "subject": make_reference(f"Patient/{id}")}]
    features = extract_features(*resources)
    summaries = features.summaries.filter(model="lesion").sort("source")
    return list(
        zip(
            features.frames["cancer-risk"]["not_scored"].is_not_null(),
            features.frames["lesion"]["not_scored"].is_not_null(),
            summaries["has_gastric_cancer_on_record"],
            strict=True,
        )
    )


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        pytest.param(CANCER_RECORDS, (True, True, True), id="cancer"),
        pytest.param(UNREADABLE_RECORDS, (True, True, True), id="unreadable"),
        pytest.param(PRECURSOR_RECORDS, (True, False, False), id="precursor"),
        pytest.param(ORDINARY_RECORDS, (False, False, False), id="ordinary"),
        pytest.param(
            [make_condition(code=CANCER, day="2023"), make_encounter(make_concept(CANCER), "2023")],
            (False, False, True),
            id="later-cancer",
        ),
    ],
)
def test_history_excludes_sessions_and_exams(records, expected):
    outcomes = enumerate(extract_outcomes(records))
    assert {index: outcome for index, outcome in outcomes if outcome != expected} == {}


@pytest.mark.parametrize("link_type", ["seealso", "refer"])
@pytest.mark.parametrize(("source", "target"), [("p1", "p2"), ("p2", "p1")])
def test_cancer_of_linked_patient_excludes_session(link_type, source, target):
    link = {"type": link_type, "other": make_reference(f"Patient/{target}")}
    [row] = extract_session_rows(
        make_patient(source, link=[link]),
        make_patient(target),
        make_questionnaire_response(),
        make_condition(code=CANCER, patient="p2"),
    )
    assert (row["patient"], row["exclusion_reason"]) == ("Patient/p1", "exclusion_diagnosis")
    assert "Condition/c1" in row["basis"]


def test_cancer_of_contained_patient_excludes_session_of_patient_with_same_identifier():
    identifier = [{"system": "urn:mrn", "value": "4711"}]
    condition = make_condition(
        code=CANCER,
        subject=make_reference("#in"),
        contained=[make_patient("in", identifier=identifier)],
    )
    [row] = extract_session_rows(
        make_patient(identifier=identifier), make_questionnaire_response(), condition
    )
    assert row["exclusion_reason"] == "exclusion_diagnosis"


def test_history_of_cancer_in_own_report_excludes_normal_exam():
    exam = make_exam(codes=[], conclusion="History of gastric cancer. Normal stomach.")
    frame = extract_features(make_patient(), exam).frames["lesion"]
    assert frame["exclusion_reason"].to_list() == ["gastric_cancer_on_record"]


def test_cancer_on_record_leaves_exam_with_lesion_scored():
    features = extract_features(
        make_patient(), make_exam(codes=["K25.9"]), make_condition(code=CANCER, day="2019")
    )
    assert features.frames["lesion"].select("gastric_ulcer", "not_scored").rows() == [("yes", None)]
