import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fhir_builders import (
    LOCAL,
    extract_exam_outcomes,
    extract_exam_rows,
    make_concept,
    make_observation,
    make_patient,
    make_reference,
    make_text_exam,
)

LINE_CODE = make_concept("TX", LOCAL, "Report text")


def make_lines(lines, code=LINE_CODE):
    """Return one result for each line. Their ids sort in the opposite order."""
    return [
        make_observation(f"o{99 - index}", code, valueString=line)
        for index, line in enumerate(lines)
    ]


def make_report(results, id="e1"):
    return make_text_exam(None, id, result=[*map(make_reference, results)])


def store_as_results(lines):
    results = make_lines(lines)
    return [make_report(results), *reversed(results)]


def store_as_members(lines):
    members = make_lines(lines)
    panel = make_observation(
        "panel", {"text": "Findings"}, hasMember=[*map(make_reference, members)]
    )
    return [make_report([panel]), panel, *members]


def store_as_components(lines):
    components = [{"code": LINE_CODE} | ({"valueString": line} if line else {}) for line in lines]
    panel = make_observation("panel", {"text": "Findings"}, component=components)
    return [make_report([panel]), panel]


@pytest.mark.parametrize("store", [store_as_results, store_as_members, store_as_components])
@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["The stomach is normal, with no evidence of", "gastric cancer or ulcer."], "clear"),
        (["Findings:", None, "Stomach:", "Normal mucosa.", None], "clear"),
        (["Duodenum:", "Normal.", "Stomach:", "Ulcer, 6 mm."], "gastric_ulcer"),
    ],
)
def test_lines_under_one_code_are_read_as_one_text(store, lines, expected):
    assert [*extract_exam_outcomes(make_patient(), *store(lines)).values()] == [expected]


def test_negation_at_end_of_line_reaches_the_next_line():
    resources = store_as_results(["Fundus normal. The antrum is not", "normal."])
    assert "clear" not in extract_exam_outcomes(make_patient(), *resources).values()


def test_wrapped_negation_sets_no_symptom():
    resources = store_as_results(["Normal stomach. The patient has no", "heartburn."])
    [row] = extract_exam_rows(make_patient(), *resources)
    assert row["heartburn"] == "no"


def test_answers_under_a_finding_code_are_not_joined():
    results = make_lines(["no", "yes"], {"text": "Gastric ulcer"})
    outcomes = extract_exam_outcomes(make_patient(), make_report(results), *results)
    assert [*outcomes.values()] == ["gastric_ulcer"]


def test_reports_that_share_some_lines_keep_their_own_findings():
    results = make_lines(["Normal fundus.", "Normal gastric body.", "Ulcer in the antrum."])
    reports = make_report(results[:2]), make_report(results, "e2"), make_report(results[2:], "e3")
    assert extract_exam_outcomes(make_patient(), *reports, *results) == {
        "DiagnosticReport/e1": "clear",
        "DiagnosticReport/e2": "gastric_ulcer",
        "DiagnosticReport/e3": "gastric_ulcer",
    }


def test_many_lines_take_linear_memory():
    script = """
from tests.mapping.records.test_text_lines import *
lines = [f"Zorblat {number} in the stomach." for number in range(5000)]
print(*extract_exam_outcomes(make_patient(), *store_as_results(lines)).values())
print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""
    result = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        check=True,
        cwd=Path(__file__).parents[3],
        text=True,
    )
    outcome, peak_kilobytes = result.stdout.split()
    assert outcome == "not_understood"
    assert int(peak_kilobytes) < 1_500_000
