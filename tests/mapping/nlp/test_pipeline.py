"""cases.jsonl is model-written and model-labelled.

A lesion that is in neither `present` nor `absent` of a case may have any status. `scorable` is
whether a clinician would accept a result; `conservative_review` marks the scorable texts that the
reader sends to review nonetheless.
"""

import json
import textwrap
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gastrorisk_mapping.nlp import AFFIRMED_STATUSES, PhraseLexicon, extract_assertions, pipeline
from gastrorisk_mapping.nlp.token_types import EXCLUSION_TERMS, LESION_TERMS

CASES_PATH = Path(__file__).with_name("cases.jsonl")
CASES = [json.loads(line) for line in CASES_PATH.read_text("utf-8").splitlines()]
TEXTS = [case["text"] for case in CASES]


def run_pipeline(*texts, **options):
    return extract_assertions(pl.Series(texts, dtype=pl.String), PhraseLexicon.load(), **options)


def extract_affirmed_terms(*texts, **options):
    """Return the set of affirmed terms of each of `texts`."""
    term_sets = [set() for _ in texts]
    assertions = run_pipeline(*texts, **options)
    for row, term, status in assertions.select("row", "term", "state").iter_rows():
        if status in AFFIRMED_STATUSES or (term, status) == ("varices", "elsewhere"):
            term_sets[row].add(term)
    return term_sets


def matches_labels(case, terms):
    is_negative = "stomach" in terms and terms.isdisjoint([*EXCLUSION_TERMS, "varices"])
    is_scorable = is_negative or not terms.isdisjoint(LESION_TERMS)
    expected = case.get("scorable", is_scorable) and not case.get("conservative_review")
    lesions_match = terms.issuperset(case["present"]) and terms.isdisjoint(case["absent"])
    return lesions_match and is_scorable == expected


def test_assertions_match_labels_except_for_known_failures():
    results = zip(CASES, extract_affirmed_terms(*TEXTS), strict=True)
    failures = [case["text"] for case, terms in results if not matches_labels(case, terms)]
    assert failures == [case["text"] for case in CASES if case.get("known_fault")]


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: f"\ufeff\n  {text}  \n\n",
        lambda text: text.replace("ulcer", "ul\u00adcer").replace("溃疡", "潰瘍"),
        lambda text: text if "\n" in text else text.upper(),
        lambda text: text.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)}),
    ],
    ids=["crlf", "no-break spaces", "padding", "variant letters", "capitals", "full width"],
)
def test_assertions_are_invariant_to_character_variants(transform):
    assert extract_affirmed_terms(*map(transform, TEXTS)) == extract_affirmed_terms(*TEXTS)


@pytest.mark.parametrize("width", [40, 60, 80])
def test_word_wrap_preserves_present_lesions(width):
    cases = [case for case in CASES if "\n" not in case["text"] and not case.get("known_fault")]
    wrapped_texts = [
        textwrap.fill(case["text"], width if case["text"].isascii() else width // 2)
        for case in cases
    ]
    results = zip(cases, wrapped_texts, extract_affirmed_terms(*wrapped_texts), strict=True)
    assert [text for case, text, terms in results if set(case["present"]) - terms] == []


@pytest.mark.parametrize(
    "template",
    [
        "Indication: family history of gastric cancer.\n{}",
        "Oesophagus: normal.\n{}",
        "{}\nDuodenum: small ulcer and a polyp.",
        "{}\nRecommendations:\n- Avoid NSAIDs to prevent ulcers",
        "主诉：腹痛\n{}\n十二指肠：球部见溃疡及息肉。",
    ],
)
def test_other_sections_do_not_change_lesions(template):
    embedded_terms = extract_affirmed_terms(*map(template.format, TEXTS))
    results = zip(TEXTS, extract_affirmed_terms(*TEXTS), embedded_terms, strict=True)
    changed_texts = [
        text for text, expected, actual in results if (expected ^ actual) & set(LESION_TERMS)
    ]
    assert changed_texts == []


def test_assertions_are_independent_of_text_order_and_batch_size(monkeypatch):
    expected = extract_affirmed_terms(*TEXTS)
    monkeypatch.setattr(pipeline, "_BATCH_SIZE_BYTES", 50_000)
    assert extract_affirmed_terms(*reversed(TEXTS))[::-1] == expected


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.text() | st.text("␂␟¶•↵¤:(),.\n-无 no"), max_size=30))
def test_arbitrary_texts_in_batch_do_not_affect_lesion(other_texts):
    assert (
        "gastric_ulcer"
        in extract_affirmed_terms(*other_texts, "Antral ulcer", *other_texts)[len(other_texts)]
    )


def test_blank_texts_yield_no_assertions():
    assert run_pipeline(None, "", " \n", "-").is_empty()
    assert run_pipeline().schema == pipeline.ASSERTION_SCHEMA


def test_assertion_has_row_term_status_and_phrase():
    assertions = run_pipeline(
        None,
        "Antral polyps. Possible atrophy. No gastric ulcer. Previous gastric cancer. "
        "Oesophageal varices. Risk of intestinal metaplasia.",
    )
    assertions = assertions.filter(pl.col("term") != "stomach")
    assert assertions.select("row", "term", "state", "phrase").rows() == [
        (1, "gastric_polyps", "present", "polyps"),
        (1, "atrophic_gastritis", "suspected", "atrophy"),
        (1, "gastric_ulcer", "absent", "ulcer"),
        (1, "gastric_cancer", "past", "cancer"),
        (1, "varices", "elsewhere", "varices"),
        (1, "intestinal_metaplasia", "other", "intestinal metaplasia"),
    ]


def test_pipeline_extracts_minor_findings_and_symptoms():
    expected = {
        "Chronic non-atrophic gastritis": {"non_atrophic_gastritis"},
        "慢性浅表性胃炎": {"erosive_gastritis"},
        "Erythema of the gastric body": {"abnormal_mucosa"},
        "胃窦黏膜充血": {"abnormal_antrum"},
        "Fundic xanthoma and varices": {"yellow_white_macules", "varices"},
        "胃体出血伴血痂": {"bleeding_with_scabs"},
        "Indication: bloating, heartburn, no melaena": {"abdominal_distension", "heartburn"},
        "Indication: bleeding": {"bleeding"},
        "History of GORD and epigastric pain": {"gerd", "abdominal_pain"},
        "主诉：上腹不适伴反酸，无腹痛": {"abdominal_discomfort", "acid_regurgitation"},
        "Please come back if there is abdominal pain": set(),
    }
    assert [terms - {"stomach"} for terms in extract_affirmed_terms(*expected)] == list(
        expected.values()
    )


def test_pipeline_emits_one_exclusion_term_per_cause():
    expected = {
        "Fundus normal, antrum hidden": "incomplete_view",
        "Antrum normal. Froth over the fundus. Impression: gastritis.": "doubtful_view",
        "Probable stromal tumour in the fundus": "other_tumour",
        "Stomach normal. Oesophageal carcinoma.": "other_tumour",
        "Antrum normal, im Korpus ein Magenkarzinom": "unknown_language",
        "Chronisch atrophische Gastritis": "unknown_language",
        "前庭部に胃がんを認める": "unknown_language",
        "A depressed lesion on the angulus": "unclear_lesion",
        "A 2 cm doughnut in the antrum": "unclear_lesion",
        "Stomach like a leather bottle, follow up": "not_understood",
    }
    assert [terms & set(EXCLUSION_TERMS) for terms in extract_affirmed_terms(*expected)] == [
        {exclusion_term} for exclusion_term in expected.values()
    ]


def test_limitation_phrase_yields_doubtful_view_unless_cancelled():
    expected = {
        "Food sits in the fundus.": "food",
        "We had a weak signal.": "weak signal",
        "胃底见饭菜。": "饭菜",
        "Food sits in the fundus and could not be removed.": "food",
        "A small amount of food sits in the fundus.": None,
        "Food in the fundus was removed.": None,
        "Food sits in the fundus. Views were good.": "food",
        "Food sits in the fundus, but views were good.": None,
        "No food in the stomach.": None,
        "Food is lodged in the oesophagus.": None,
        "Advice: keep a diary of food and stomach pain.": None,
        "胃底见少量泡沫。": None,
    }
    assertions = run_pipeline(*expected).filter(term="doubtful_view")
    phrases = dict(assertions.select("row", "phrase").iter_rows())
    assert [phrases.get(row) for row in range(len(expected))] == list(expected.values())


def test_title_or_other_organ_yields_no_affirmed_terms():
    texts = ["Capsule endoscopy", "See attached", "Duodenal ulcer", "Vital signs stayed normal"]
    assert extract_affirmed_terms(*texts) == [set()] * len(texts)


def test_diagnosis_explains_description_only_in_same_report():
    texts = ["胃体见一隆起", "胃息肉", "胃体见一隆起"]
    term_sets = extract_affirmed_terms(*texts, report_ids=pl.Series(["a", "a", "b"]))
    assert ["unclear_lesion" in terms for terms in term_sets] == [False, False, True]


def test_lesion_outside_gastric_exam_requires_gastric_site():
    expected = {
        "Ulcer": set(),
        "Polyp of colon": set(),
        "Malignant neoplasm of stomach": {"gastric_cancer"},
        "Specimen: antrum\nDiagnosis: adenocarcinoma": {"gastric_cancer"},
        "A. Duodenum, biopsy: atrophy.\nB. Stomach, biopsy: normal.": set(),
        "（胃窦）黏膜慢性炎伴肠化": {"intestinal_metaplasia"},
    }
    lesions = [
        terms & set(LESION_TERMS)
        for terms in extract_affirmed_terms(*expected, is_gastric_exam=False)
    ]
    assert lesions == list(expected.values())
