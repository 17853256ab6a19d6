"""A source that lacks resources gives no new low risk and loses no Flag."""

import shutil
from pathlib import Path
from random import Random

import httpx
import pytest

from gastrorisk.exit_codes import ExitCode
from gastrorisk.state.assessments import AssessmentFilter
from tests.support.fault_injection import FaultInjectionTransport
from tests.support.fhir_builders import (
    ATROPHY,
    CANCER,
    GASTRITIS,
    HIGH_RISK_ANSWERS,
    ULCER,
    make_concept,
    make_condition,
    make_observation,
    make_questionnaire_response,
    make_reference,
    write_ndjson,
)
from tests.support.harness import RECENT_DATE, get_write_counts, make_exam, make_patient
from tests.support.reviews import OTHER_TUMOUR, list_worklist_items

DIAGNOSIS_DATE = "2019-01-01"
GROUP_SIZE = 6


def make_records(name):
    """Return the resources of patient `name`, whose kind of record repeats every 6 patients."""
    patient_id = f"p{name}"
    session = make_questionnaire_response(f"q{name}", patient_id)
    result = make_observation(
        f"o{name}", make_concept(ULCER), patient_id, RECENT_DATE, valueBoolean=True
    )
    records = [
        [make_exam(name), session, make_condition(f"c{name}", CANCER, patient_id, DIAGNOSIS_DATE)],
        [session, make_condition(f"c{name}", ATROPHY, patient_id, DIAGNOSIS_DATE)],
        [make_exam(name, result=[make_reference(result)]), result],
        [make_exam(name, OTHER_TUMOUR), make_condition(f"c{name}", patient=patient_id)],
        [
            make_exam(name, day="2018-01-01"),
            make_condition(f"c{name}", CANCER, patient_id, DIAGNOSIS_DATE),
        ],
        [make_exam(name), make_questionnaire_response(f"q{name}", patient_id, HIGH_RISK_ANSWERS)],
    ]
    return [make_patient(name), *records[name % GROUP_SIZE]]


def write_files_by_type(directory, resources):
    for resource_type in {resource["resourceType"] for resource in resources}:
        matching = [resource for resource in resources if resource["resourceType"] == resource_type]
        write_ndjson(Path(directory, f"{resource_type}.ndjson"), *matching)


def damage_file(path, damage, random):
    content = path.read_bytes()
    offset = random.randrange(len(content) - 20)
    match damage:
        case "empty":
            path.write_bytes(b"")
        case "rename":
            path.rename(path.with_suffix(".ndjson.part"))
        case "truncate":
            path.write_bytes(content[:offset])
        case "remove last lines":
            path.write_bytes(b"".join(content.splitlines(keepends=True)[: -random.randint(1, 2)]))
        case "corrupt":
            garbage = b"\0" + random.randbytes(random.choice([8, 400]))
            path.write_bytes(content[:offset] + garbage + content[offset + len(garbage) :])


def select_names(summary, *statuses):
    return {name for name, text in summary.items() if any(status in text for status in statuses)}


def select_reassuring(summary):
    return select_names(summary, "final low", "amended low", "final moderate", "amended moderate")


@pytest.mark.parametrize("damage", ["empty", "rename", "truncate", "remove last lines", "corrupt"])
def test_damaged_file_gives_no_wrong_low_risk_and_removes_no_flag(
    directory_harness, tmp_path, damage
):
    harness, random = directory_harness, Random(damage)
    resources = [resource for name in range(4 * GROUP_SIZE) for resource in make_records(name)]
    write_files_by_type(harness.source, resources)
    harness.approve().run()
    intact = harness.get_destination_summary()
    assert len(select_names(intact, ", active")) == 12
    assert len(select_reassuring(intact)) == 4
    for name in ("state", "destination"):
        shutil.copytree(tmp_path / name, tmp_path / "backup" / name)
    # The same night brings a normal exam of each patient who has a gastric cancer on record.
    resources += [make_exam(f"new{name}", patient_name=name) for name in range(0, 24, GROUP_SIZE)]

    for file_name in sorted(path.name for path in Path(harness.source).iterdir()):
        for name in ("state", "destination", "source"):
            shutil.rmtree(tmp_path / name)
        shutil.copytree(tmp_path / "backup", tmp_path, dirs_exist_ok=True)
        write_files_by_type(harness.source, resources)
        damage_file(Path(harness.source, file_name), damage, random)
        for _ in range(2):
            harness.run()
            summary = harness.get_destination_summary()
            assert select_reassuring(summary) <= select_reassuring(intact), file_name
            assert select_names(summary, ", active") >= select_names(intact, ", active"), file_name


def test_smaller_source_withholds_low_risk_and_raises_flags_until_accepted(directory_harness):
    harness = directory_harness.add_patients(GASTRITIS)
    harness.put_resources(*(make_condition(f"c{index}", patient="other") for index in range(5)))
    harness.approve().run()
    harness.delete_resources("Condition/c0", "Condition/c1")
    harness.add_patients(GASTRITIS, ULCER, first_index=1)
    # The first of these runs cannot accept a decrease that nobody was shown.
    for accept in (True, False):
        result = harness.run(accept=accept)
        assert result.exit_code is ExitCode.PARTIAL_SUCCESS
        assert "Condition fell from 5 to 3" in result.messages[0]
        assert harness.get_destination_summary() == {"r0": "final low", "r2": "final high, active"}
        assert harness.get_status().health_issues
    assert get_write_counts(harness.run(accept=True)) == {"created": 1}
    assert harness.run().exit_code is ExitCode.SUCCESS


def test_unattributed_line_withholds_low_risk_even_with_accept(directory_harness):
    directory_harness.source_lines["broken"] = '{"resourceType": "Cond'
    harness = directory_harness.add_patients(GASTRITIS, ULCER).approve()
    for accept in (False, True):
        harness.run(accept=accept)
        assert harness.get_destination_summary() == {"r1": "final high, active"}
    del harness.source_lines["broken"]
    assert get_write_counts(harness.put_resources().run()) == {"created": 1}


@pytest.mark.parametrize("is_ledger_lost", [False, True])
def test_absent_exam_is_kept_and_listed_until_accepted(directory_harness, is_ledger_lost):
    harness = directory_harness.add_patients(CANCER, OTHER_TUMOUR, *[GASTRITIS] * 18).approve()
    harness.run()
    before = harness.get_all_resources()
    absent = {f"DiagnosticReport/r{index}" for index in range(3)}
    harness.delete_resources(*absent)
    if is_ledger_lost:
        harness.delete_state_database()
        harness.approve()
    for _ in range(2):
        assert harness.run().exit_code is ExitCode.PARTIAL_SUCCESS
        assert harness.get_all_resources() == before
        assert harness.get_status_entries(AssessmentFilter.ATTENTION).keys() == absent
        assert list_worklist_items(harness)["r0"].state == "open"
    assert get_write_counts(harness.run(accept=True)) == {"withdrawn": 3}
    assert "DiagnosticReport/r0 is absent" in str(harness.read_audit_records())
    assert harness.run().exit_code is ExitCode.SUCCESS


def test_exam_that_server_answers_with_404_is_kept_until_accepted(harness):
    harness.configure(source={"values_per_search": 1}).add_patients(ULCER).approve().run()
    harness.delete_resources("DiagnosticReport/r0")

    def replace_410_with_404(request, forward):
        response = forward(request)
        content = response.read().replace(b'"410', b'"404')
        status_code = 404 if response.status_code == 410 else response.status_code
        return httpx.Response(
            status_code, content=content, headers={"Content-Type": "application/fhir+json"}
        )

    transport = FaultInjectionTransport(intercept=replace_410_with_404)
    assert harness.run(transport=transport).exit_code is ExitCode.PARTIAL_SUCCESS
    assert harness.get_destination_summary() == {"r0": "final high, active"}
    assert get_write_counts(harness.run(transport=transport, accept=True)) == {"withdrawn": 1}


def test_later_gastric_cancer_keeps_written_low_risk_and_prevents_new_one(directory_harness):
    harness = directory_harness.add_patients(GASTRITIS, day="2018-01-01").approve()
    harness.run()
    harness.put_resources(
        make_condition("c", CANCER, "p0", DIAGNOSIS_DATE),
        make_exam(1, patient_name=0, day="2018-06-01"),
    )
    assert get_write_counts(harness.run()) == {}
    assert "gastric cancer" in list_worklist_items(harness)["r1"].assessment.not_scored
    harness.put_resources(make_condition("c", CANCER, "p0", DIAGNOSIS_DATE, "refuted")).run()
    assert harness.get_destination_summary() == {"r0": "final low", "r1": "final low"}
