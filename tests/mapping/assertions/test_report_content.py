import time

import pytest

from tests.support.fhir_builders import (
    GASTRITIS,
    LOINC,
    extract_exam_outcomes,
    extract_features,
    make_attachment,
    make_concept,
    make_observation,
    make_patient,
    make_reference,
    make_resource,
    make_text_exam,
)

NORMAL = "Normal stomach."
ULCER_NOTE = "Addendum: there is an ulcer in the gastric body."
UNRECOGNISED_NOTE = "A wombat-shaped something lies beyond."
IMAGE = make_attachment(b"\xff\xd8\xff", "image/jpeg")
RESULT = [make_reference("Observation/o1")]
MODIFIER = [{"url": "https://hospital.example/inverted", "valueBoolean": True}]


def get_outcome(*resources):
    [outcome] = extract_exam_outcomes(make_patient(), *resources).values()
    return outcome


def make_extension(name, **value):
    return [{"url": f"https://hospital.example/{name}", **value}]


def make_order(text, patient="p1", **elements):
    subject = make_reference(f"Patient/{patient}")
    return make_resource("ServiceRequest", "s1", subject=subject, note=[{"text": text}], **elements)


@pytest.mark.parametrize(
    "store",
    [
        lambda text: [make_text_exam(note=[{"text": text}])],
        lambda text: [
            make_text_exam(extension=make_extension("x", valueAnnotation={"text": text}))
        ],
        lambda text: [make_text_exam(extension=make_extension("comment", valueString=text))],
        lambda text: [
            make_text_exam(
                extension=make_extension("x", extension=make_extension("note", valueMarkdown=text))
            )
        ],
        lambda text: [
            make_text_exam(basedOn=[make_reference("ServiceRequest/s1")]),
            make_order(text),
        ],
        lambda text: [make_text_exam(basedOn=[{"reference": "#s1"}], contained=[make_order(text)])],
        lambda text: [
            make_text_exam(result=RESULT),
            make_observation(
                "o1", {"text": "Stomach"}, valueString="normal", note=[{"text": text}]
            ),
        ],
        lambda text: [
            make_text_exam(result=RESULT),
            make_observation(
                "o1",
                {"text": "Findings"},
                extension=make_extension("value", valueAttachment=make_attachment(text)),
            ),
        ],
    ],
)
def test_note_is_read_like_the_conclusion(store):
    outcomes = [get_outcome(*store(text)) for text in (ULCER_NOTE, UNRECOGNISED_NOTE, NORMAL)]
    assert outcomes == ["gastric_ulcer", "not_understood", "clear"]


@pytest.mark.parametrize(
    "orders",
    [[], [make_order(ULCER_NOTE, "p2")], [make_order(ULCER_NOTE, status="entered-in-error")]],
)
def test_missing_foreign_or_void_order_has_no_effect(orders):
    exam = make_text_exam(basedOn=[make_reference("ServiceRequest/s1")])
    assert get_outcome(exam, *orders) == "clear"


def test_unknown_extension_is_read_for_lesions_only():
    def get_extension_outcome(text, conclusion=NORMAL):
        return get_outcome(
            make_text_exam(conclusion, extension=make_extension("room", valueString=text))
        )

    assert get_extension_outcome(ULCER_NOTE) == "gastric_ulcer"
    assert get_extension_outcome("Suite B, bay 4") == "clear"
    assert get_extension_outcome(NORMAL, conclusion=None) == "no_gastric_assertion"


@pytest.mark.parametrize(
    ("attachments", "expected"),
    [
        ([IMAGE, make_attachment(NORMAL)], "clear"),
        ([make_attachment(NORMAL), make_attachment(b"%PDF-1.4", "application/pdf")], "clear"),
        ([make_attachment(NORMAL), {"url": "https://pacs.example/viewer?study=1"}], "clear"),
        ([make_attachment(NORMAL), make_attachment(ULCER_NOTE)], "gastric_ulcer"),
        ([make_attachment(NORMAL), IMAGE | {"title": "Antral ulcer"}], "gastric_ulcer"),
        ([make_attachment(NORMAL), {"url": "Binary/absent"}], "attachment_not_found"),
        ([make_attachment("Normal duodenum."), IMAGE], "attachment_is_image"),
        ([make_attachment("Normal stomach.\ufffd"), IMAGE], "attachment_is_image"),
    ],
)
def test_unreadable_rendition_blocks_nothing_beside_a_complete_one(attachments, expected):
    assert get_outcome(make_text_exam(None, presentedForm=attachments)) == expected


@pytest.mark.parametrize(
    "store",
    [
        lambda text: [make_text_exam(text)],
        lambda text: [make_text_exam(None, note=[{"text": text}])],
        lambda text: [make_text_exam(None, conclusionCode=[{"text": text}])],
        lambda text: [
            make_text_exam(None, result=RESULT),
            make_observation("o1", {"text": "Findings"}, valueString=text),
        ],
    ],
)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Fundus: no polyp~Ulcer in the antrum", "gastric_ulcer"),
        (r"Fundus: no polyp\.br\Ulcer in the antrum", "gastric_ulcer"),
        (r"{\rtf1\ansi Fundus: no polyp\par Ulcer in the antrum}", "gastric_ulcer"),
        ("Normal stomach.<br>No&nbsp;ulcer.", "clear"),
    ],
)
def test_markup_is_decoded_in_every_plain_string(store, text, expected):
    assert get_outcome(*store(text)) == expected


def test_code_does_not_account_for_narrative_beside_it():
    concept = make_concept(GASTRITIS, text=f"Superficial gastritis. {UNRECOGNISED_NOTE}")
    assert get_outcome(make_text_exam(None, conclusionCode=[concept])) == "not_understood"


@pytest.mark.parametrize(
    "store",
    [
        lambda text: [make_text_exam(text, modifierExtension=MODIFIER)],
        lambda text: [
            make_text_exam(result=RESULT),
            make_observation(
                "o1",
                {"text": "Findings"},
                component=[
                    {
                        "code": {"text": "Findings"},
                        "valueString": text,
                        "modifierExtension": MODIFIER,
                    }
                ],
            ),
        ],
    ],
)
def test_modifier_extension_keeps_a_lesion_and_is_never_clear(store):
    assert get_outcome(*store(NORMAL)) == "unknown_modifier_extension"
    assert get_outcome(*store(ULCER_NOTE)) == "gastric_ulcer"


def test_modifier_extension_outside_the_basis_has_no_effect():
    glucose = make_observation(
        "o1", make_concept("2345-7", LOINC), valueInteger=90, modifierExtension=MODIFIER
    )
    assert get_outcome(make_text_exam(modifierExtension=[]), glucose) == "clear"


def test_result_of_unknown_status_keeps_a_lesion_and_is_never_clear():
    outcomes = [
        get_outcome(
            make_text_exam(result=RESULT),
            make_observation("o1", {"text": "Findings"}, valueString=text, status="unknown"),
        )
        for text in (ULCER_NOTE, NORMAL)
    ]
    assert outcomes == ["gastric_ulcer", "result_not_final"]


def test_lone_surrogate_in_attachment_keeps_the_readable_lesion():
    attachment = make_attachment(b"Ulcer in the antrum. +2AA-", "text/plain; charset=utf-7")
    assert get_outcome(make_text_exam(None, presentedForm=[attachment])) == "gastric_ulcer"


@pytest.mark.parametrize("is_result", [False, True])
@pytest.mark.parametrize(
    "template", ["Gastric ulcer {}. ", "zq{} gastric tumör; ", "polyp {} and "]
)
def test_repetitive_text_takes_linear_memory(template, is_result):
    text = "".join(template.format(number) for number in range(14_000))
    resources = [make_text_exam(text)]
    if is_result:
        resources = [
            make_text_exam(None, result=RESULT),
            make_observation("o1", {"text": "Findings"}, valueString=text),
        ]
    start_time = time.process_time()
    features = extract_features(make_patient(), *resources)
    frames = [features.evidence, features.summaries, features.unmapped, features.report_texts]
    assert sum(frame.estimated_size() for frame in frames) < 50 * len(text)
    assert time.process_time() - start_time < 20
