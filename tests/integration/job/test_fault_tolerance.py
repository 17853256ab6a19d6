"""Crashes, lost responses and full disks, against a real server."""

import errno
import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from random import Random
from unittest import mock

import pytest
import stamina

from gastrorisk.errors import StateError
from gastrorisk.exit_codes import ExitCode
from gastrorisk.state.assessments import AssessmentFilter
from tests.support.fault_injection import FaultInjectionTransport
from tests.support.fhir_builders import CANCER, GASTRITIS, ULCER
from tests.support.harness import JobHarness, get_write_counts, make_exam, make_patient
from tests.support.reviews import OTHER_TUMOUR, find_exam_assessment, review_exam

PATIENT_COUNT = 6
FINDINGS = (GASTRITIS, GASTRITIS, ULCER, CANCER)
REVIEWED_FINDINGS = {GASTRITIS: set(), ULCER: {"gastric_ulcer"}, OTHER_TUMOUR: {"mass"}}
REVIEW_DECISIONS = (*REVIEWED_FINDINGS.values(), None)


class SimulatedCrash(BaseException):
    pass


class CrashInjector:
    """Crashes a run after `remaining_steps` steps: before or after a write request, or in fsync."""

    def __init__(self, remaining_steps, random):
        self.remaining_steps = remaining_steps
        self.random = random
        self.checksums = set()

    def count_step(self):
        self.remaining_steps -= 1
        if self.remaining_steps < 0:
            raise SimulatedCrash

    def intercept_request(self, request, forward):
        if request.method == "GET" or request.url.path.endswith("_search"):
            return None
        self.count_step()
        self.checksums |= set(re.findall(r'checksum","value":"(\w+)', request.content.decode()))
        response = forward(request)
        self.count_step()
        return response

    def intercept_fsync(self, descriptor):
        if self.remaining_steps == 0 and self.random.random() < 0.5:
            with suppress(OSError):  # truncates the last line; fails for a directory
                os.ftruncate(
                    descriptor, os.fstat(descriptor).st_size - self.random.randrange(2, 80)
                )
        self.count_step()

    @contextmanager
    def inject_crash(self):
        with mock.patch("os.fsync", self.intercept_fsync), suppress(SimulatedCrash):
            yield FaultInjectionTransport(intercept=self.intercept_request)


@pytest.fixture(autouse=True)
def disable_retry_backoff():
    with stamina.set_testing(True, attempts=20, cap=True):
        yield


def change_random_exams(harness, random, exam_count):
    """Amend, invalidate, move or delete exams. Return the findings by exam id; None if removed."""
    findings = {}
    for name in random.sample(range(PATIENT_COUNT), exam_count):
        finding = random.choice((*FINDINGS, OTHER_TUMOUR))
        draw = random.random()
        status = "entered-in-error" if draw < 0.15 else "amended"
        harness.put_resources(
            make_exam(name, finding, patient_name=random.randrange(PATIENT_COUNT), status=status)
        )
        if 0.15 <= draw < 0.3:
            harness.delete_resources(f"DiagnosticReport/r{name}")
        findings[f"r{name}"] = finding if draw >= 0.3 else None
    return findings


def get_comparable_resources(harness):
    volatile_elements = ("meta", "occurrenceDateTime", "recorded")
    return {
        reference: {
            element: value for element, value in body.items() if element not in volatile_elements
        }
        for reference, body in harness.get_all_resources().items()
    }


def make_control_harness(harness):
    """Return a harness with the same source and `source_name`, and a fault-free destination."""
    control = JobHarness(
        harness.directory / "control",
        harness.source,
        str(harness.directory / "control-destination"),
    )
    return control.configure(source_name=harness.setting_values["source_name"]).approve()


def assert_all_audited(harness, checksums=frozenset()):
    records = harness.read_audit_records()
    intents = {
        record["number"]: record["checksum"] for record in records if record["event"] == "intent"
    }
    results = {
        record["intent"]: record["result"] for record in records if record["event"] == "outcome"
    }
    assert checksums <= set(intents.values())
    assert results.keys() == intents.keys()
    assert "again" not in results.values()
    written = {intents[number] for number, result in results.items() if result == "written"}
    assert all(
        any(checksum in json.dumps(body) for checksum in written)
        for body in harness.get_all_resources().values()
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.builtin_server
def test_destination_matches_control_after_50_crashes(harness, seed):
    random = Random(seed)
    crash_count = 0
    checksums = set()
    harness.configure(destination={"batch_size": 2, "connections": 1})
    control = make_control_harness(
        harness.put_resources(*map(make_patient, range(PATIENT_COUNT))).approve()
    )
    while crash_count < 50:
        reviewed_name = random.randrange(PATIENT_COUNT)
        if find_exam_assessment(control, reviewed_name):
            decision = random.choice(REVIEW_DECISIONS)
            for site in (harness, control):
                review_exam(site, reviewed_name, decision)
        change_random_exams(harness, random, PATIENT_COUNT - 2)
        for _ in range(random.randrange(1, 10)):
            injector = CrashInjector(random.randrange(20), random)
            with injector.inject_crash() as transport:
                harness.run(transport=transport)
            crash_count += injector.remaining_steps < 0
            checksums |= injector.checksums
        harness.run()
        control.run()
        assert get_comparable_resources(harness) == get_comparable_resources(control)
    assert_all_audited(harness, checksums)


@pytest.mark.builtin_server
def test_destination_matches_control_after_sigkill(harness):
    harness.configure(destination={"batch_size": 3}).add_patients(*FINDINGS * 30).approve()
    audit_directory = harness.directory / "state" / "audit"

    def count_intents():
        return sum(
            path.read_bytes().count(b'"event":"intent"') for path in audit_directory.iterdir()
        )

    for additional_count in (1, 20, 60):
        target_count = count_intents() + additional_count
        command = [sys.executable, "-m", "gastrorisk", "run"]
        with subprocess.Popen(command, cwd=harness.directory, stderr=subprocess.DEVNULL) as process:
            while count_intents() < target_count and process.poll() is None:
                time.sleep(0.002)
            process.kill()
        assert process.returncode == -9
    harness.run()
    control = make_control_harness(harness)
    control.run()
    assert get_comparable_resources(harness) == get_comparable_resources(control)
    assert_all_audited(harness)


@pytest.mark.parametrize("method", ["update", "conditional"])
@pytest.mark.builtin_server
def test_destination_matches_control_when_20_percent_of_requests_fail(harness, method):
    random = Random(1)
    transport = FaultInjectionTransport(0.2, seed=1)
    harness.configure(destination={"batch_size": 4, "method": method}, source={"page_size": 5})
    control = make_control_harness(harness.add_patients(*FINDINGS * 5).approve())
    for _ in range(3):
        result = harness.run(transport=transport)
        assert get_write_counts(result) == get_write_counts(control.run())
        assert result.exit_code == ExitCode.SUCCESS
        assert harness.get_destination_summary() == control.get_destination_summary()
        assert len(harness.get_all_resources()) == len(control.get_all_resources())
        change_random_exams(harness, random, PATIENT_COUNT)
    assert len(set(transport.injected_faults)) >= 8
    assert_all_audited(harness)


def assert_destination_is_safe(harness, findings, reviews):
    """Check each exam against its finding, or against a review of its current content."""
    summary = harness.get_destination_summary()
    edited = harness.get_status_entries(AssessmentFilter.EDITED)
    attention = harness.get_status_entries(AssessmentFilter.ATTENTION)
    retracted_references = {
        record["basis"][0]
        for record in harness.read_audit_records()
        if record.get("retracts") and "basis" in record
    }
    for name, finding in findings.items():
        reference = f"DiagnosticReport/{name}"
        assessment = find_exam_assessment(harness, name[1:])
        if assessment and name in reviews and reviews[name][0] == assessment.content_hash:
            finding = reviews[name][1]
        elif finding == GASTRITIS and name in reviews and reviews[name][1] != GASTRITIS:
            finding = OTHER_TUMOUR  # The reviewed finding outlives the amendment, without a score.
        exam_summary = summary.get(name, "")
        is_current = exam_summary.startswith(("final", "amended"))
        is_flagged = exam_summary.endswith(", active")
        if finding in (ULCER, CANCER, OTHER_TUMOUR):
            assert not (is_current and "low" in exam_summary)
            assert is_flagged or reference in attention or reference in edited
        if reference not in edited and is_current and reference not in attention:
            assert is_flagged == ("high" in exam_summary)
        if finding and reference not in retracted_references:
            has_other_cancer = finding == GASTRITIS and assessment.gastric_cancer_references
            if has_other_cancer:
                assert assessment.risk is None
            elif finding != OTHER_TUMOUR:
                assert is_current
                assert ("low" in exam_summary) == (finding == GASTRITIS)
        elif finding is None and reference not in retracted_references:
            assert not is_current
            assert not is_flagged


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.builtin_server
def test_random_operation_sequence_never_leaves_low_risk_for_lesion(harness, seed):
    random = Random(seed)
    harness.put_resources(*map(make_patient, range(PATIENT_COUNT))).approve()
    findings = change_random_exams(harness, random, PATIENT_COUNT)
    runs = [harness.run()]
    closed_flags, reviews = {}, {}
    for _ in range(60):
        match random.choice(
            [
                "change",
                "change",
                "run",
                "run",
                "crash",
                "retract",
                "close_flag",
                "delete_database",
                "review",
            ]
        ):
            case "change":
                findings |= change_random_exams(harness, random, 2)
            case "crash":
                with CrashInjector(random.randrange(12), random).inject_crash() as transport:
                    harness.run(transport=transport)
            case "retract":
                harness.retract(random.choice(runs[-3:]))
            case "close_flag" if flags := harness.list_resources("Flag"):
                flag = harness.modify_resource(
                    random.choice(flags), status="inactive", period={"end": "2027"}
                )
                closed_flags[flag["id"]] = flag
            case "delete_database":
                harness.delete_state_database()
                harness.approve()
            case "review":
                name = random.randrange(PATIENT_COUNT)
                runs.append(harness.run())
                if assessment := find_exam_assessment(harness, name):
                    reviewed_finding = random.choice(list(REVIEWED_FINDINGS))
                    review_exam(harness, name, REVIEWED_FINDINGS[reviewed_finding])
                    reviews[f"r{name}"] = assessment.content_hash, reviewed_finding
            case "run":
                runs.append(harness.run())
                assert_destination_is_safe(harness, findings, reviews)
                assert all(flag in harness.list_resources("Flag") for flag in closed_flags.values())
    harness.run()
    assert get_write_counts(harness.run(full=True)) == {}
    assert_all_audited(harness)


@pytest.mark.parametrize("successful_fsync_count", [0, 2])
def test_run_writes_nothing_when_disk_is_full(harness, successful_fsync_count):
    harness.add_patients(ULCER).approve()
    disk_full_error = OSError(errno.ENOSPC, "No space left on device")
    fsync_results = [None] * successful_fsync_count + [disk_full_error] * 9
    with (
        mock.patch("os.fsync", side_effect=fsync_results),
        pytest.raises(StateError, match="No space left"),
    ):
        harness.run()
    assert not harness.get_all_resources()
    assert get_write_counts(harness.run()) == {"created": 1}
    assert_all_audited(harness)
