"""A harness for the job's tests: a source to change, settings, and a destination to inspect."""

import json
import secrets
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

from gastrorisk.demo.server import upload_resources
from gastrorisk.job.approval import create_approval_request, record_approval
from gastrorisk.job.resource_elements import to_relative_reference
from gastrorisk.job.retract import retract_run
from gastrorisk.job.run import run_job
from gastrorisk.job.status import get_status
from gastrorisk.runtime.context import RunContext
from gastrorisk.settings import load_settings
from gastrorisk.state.store import iter_verified_records, open_for_writing, open_read_only
from tests.support import fhir_builders
from tests.support.fhir_builders import GASTRITIS

OUTPUT_RESOURCE_TYPES = ("RiskAssessment", "Flag", "Provenance", "Device")
RECENT_DATE = str(datetime.now(UTC).date() - timedelta(days=3))


def make_patient(name, /, **elements):
    """Return the Patient with id `p{name}`."""
    return fhir_builders.make_patient(f"p{name}", **{"birthDate": "1990-05-17"} | elements)


def make_exam(name, finding=GASTRITIS, *, patient_name=None, day=RECENT_DATE, **elements):
    """Return the exam with id `r{name}`, by default of the patient with the same name."""
    patient_id = f"p{name if patient_name is None else patient_name}"
    return fhir_builders.make_exam(f"r{name}", patient_id, [finding], day, **elements)


def get_risk_code(risk_assessment):
    return risk_assessment["prediction"][0]["qualitativeRisk"]["coding"][0]["code"]


def get_write_counts(run):
    """Return the run's nonzero write counts."""
    names = ("created", "updated", "withdrawn", "failed")
    return {name: count for name in names if (count := getattr(run.counts, name))}


def _get_referenced_id(element):
    return to_relative_reference(element).rpartition("/")[2]


@dataclass
class JobHarness:
    """A site in `directory`. `source` and `destination` are each a base URL or a directory."""

    directory: Path
    source: str
    destination: str
    setting_values: dict = field(default_factory=dict)
    source_lines: dict = field(default_factory=dict)  # of a directory source, by reference

    def __post_init__(self):
        self.directory.mkdir(exist_ok=True)
        self.http = httpx.Client(verify=False, headers={"Cache-Control": "no-cache"})
        self.configure(
            source_name=secrets.token_hex(4),
            environment="test",
            source={"address": self.source, "requests_per_second": 10_000},
            destination={"address": self.destination, "requests_per_second": 10_000},
        )

    @property
    def settings_path(self):
        return self.directory / "gastrorisk.toml"

    @property
    def settings(self):
        return load_settings(self.settings_path)

    def configure(self, **changes):
        """Update the settings file. A dict is merged into its section, and None removes a key."""
        for name, value in changes.items():
            if isinstance(value, dict):
                self.setting_values |= {f"{name}.{key}": item for key, item in value.items()}
            else:
                self.setting_values[name] = value
        lines = [
            f"{key} = {json.dumps(value)}\n"
            for key, value in self.setting_values.items()
            if value is not None
        ]
        self.settings_path.write_text("".join(lines))
        return self

    def put_resources(self, *resources):
        """Create or replace `resources` in the source."""
        if "://" in self.source:
            upload_resources(self.source, resources)
        else:
            for resource in resources:
                reference = f"{resource['resourceType']}/{resource['id']}"
                self.source_lines[reference] = json.dumps(resource)
            self.write_source_file()
        return self

    def add_patients(self, *findings, first_index=0, **exam_options):
        """Add one patient with one exam for each of `findings`, numbered from `first_index`."""
        resources = []
        for index, finding in enumerate(findings, first_index):
            resources += [make_patient(index), make_exam(index, finding, **exam_options)]
        return self.put_resources(*resources)

    def delete_resources(self, *references):
        for reference in references:
            if "://" in self.source:
                self.http.delete(f"{self.source}/{reference}").raise_for_status()
            else:
                del self.source_lines[reference]
                self.write_source_file()

    def write_source_file(self):
        Path(self.source).mkdir(exist_ok=True)
        Path(self.source, "record.ndjson").write_text("\n".join(self.source_lines.values()) + "\n")

    # `approve`, `run` and `retract` are named after the commands.
    def approve(self):
        with open_for_writing(self.settings) as store:
            request = create_approval_request(store, RunContext.load(self.settings))
            record_approval(store, request, "Tester")
        return self

    def run(self, **options):
        return run_job(self.settings, **options)

    def retract(self, run, **options):
        return retract_run(self.settings, run.run_id, **options)

    def get_status(self, now=None):
        with open_read_only(self.settings) as store:
            return get_status(store, self.settings, now or datetime.now(UTC), None)

    def get_status_entries(self, assessment_filter):
        """Return the entries of one `status` list by index reference."""
        entries = self.get_status().assessment_lists[assessment_filter].entries
        return {entry.assessment.index_reference: entry for entry in entries}

    def read_audit_records(self):
        return list(iter_verified_records(self.settings))

    def delete_state_database(self):
        for path in (self.directory / "state").glob("ledger.sqlite*"):
            path.unlink()

    def list_resources(self, resource_type):
        """Return the destination's resources of one type."""
        if "://" not in self.destination:
            path = Path(self.destination, f"{resource_type}.ndjson")
            return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
        resources, url = [], f"{self.destination}/{resource_type}?_count=1000"
        while url:
            page = self.http.get(url).json()
            resources += [entry["resource"] for entry in page.get("entry", [])]
            url = next((link["url"] for link in page["link"] if link["relation"] == "next"), None)
        return resources

    def get_all_resources(self):
        """Return the destination's output resources by reference."""
        return {
            f"{resource_type}/{body['id']}": body
            for resource_type in OUTPUT_RESOURCE_TYPES
            for body in self.list_resources(resource_type)
        }

    def get_resource(self, resource_type, exam_name):
        """Return the only resource of `resource_type` that was written for exam `exam_name`."""
        exam_reference = f"DiagnosticReport/r{exam_name}"
        (risk_assessment,) = (
            body
            for body in self.list_resources("RiskAssessment")
            if exam_reference in json.dumps(body["basis"][0])
        )
        identifier = risk_assessment["identifier"][0]["value"]
        (resource,) = (
            body for body in self.list_resources(resource_type) if identifier in str(body)
        )
        return resource

    def get_destination_summary(self):
        """Return the status, risk and Flag status by index event id, as in "final high, active"."""
        all_flags = {flag["identifier"][0]["value"]: flag for flag in self.list_resources("Flag")}
        # An assessment's latest Flag has the highest identifier suffix.
        flags = {key.partition(".")[0]: all_flags[key] for key in sorted(all_flags)}
        summary = {}
        for body in self.list_resources("RiskAssessment"):
            index_event_id = _get_referenced_id(body["basis"][0])
            assert index_event_id not in summary
            summary[index_event_id] = f"{body['status']} {get_risk_code(body)}"
            if flag := flags.pop(body["identifier"][0]["value"], None):
                summary[index_event_id] += f", {flag['status']}"
        for flag in flags.values():
            index_event_id = _get_referenced_id(flag["extension"][0]["valueReference"])
            assert index_event_id not in summary
            summary[index_event_id] = f"no result, {flag['status']}"
        return summary

    def modify_resource(self, body, **changes):
        """Update a resource in the destination as a clinician would, and return the result."""
        body = body | changes
        url = f"{self.destination}/{body['resourceType']}/{body['id']}"
        self.http.put(url, json=body).raise_for_status()
        return self.http.get(url).json()
