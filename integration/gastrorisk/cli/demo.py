"""The `demo` command."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated
lazy from tempfile import TemporaryDirectory

import typer
lazy import httpx

from gastrorisk.cli.app import app
from gastrorisk.cli.formatting import format_run, wrap_text
from gastrorisk.cli.worklist import format_counts, format_group
lazy from gastrorisk.demo.clinic_cases import CLINIC_EXAM_COUNT, generate_clinic_cases
lazy from gastrorisk.demo.dataset import generate_resources
lazy from gastrorisk.demo.sample_replay import replay_sample
lazy from gastrorisk.demo.server import start_server, upload_resources
lazy from gastrorisk.job.approval import create_approval_request, record_approval
lazy from gastrorisk.job.run import run_job
lazy from gastrorisk.progress import track_progress
lazy from gastrorisk.runtime.context import RunContext
lazy from gastrorisk.settings import Settings
lazy from gastrorisk.settings.template import write_settings_template
lazy from gastrorisk.state.assessments import AssessmentFilter
lazy from gastrorisk.state.store import open_for_writing, open_read_only
lazy from gastrorisk.worklist.builder import build_worklist
lazy from gastrorisk.worklist.export import PAGE_FILE_NAME, write_worklist

_EXAM_COUNT = 300
_PRINTED_PATIENT_COUNT = 3


@app.command("demo")
def run_demo(
    output_directory: Annotated[
        Path, typer.Option("--out", metavar="DIR", help="For the replay and the worklist.")
    ] = Path("demo-output"),
) -> None:
    """Run the job on a synthetic hospital in a local FHIR server."""
    print("The patients are synthetic, and so were those that the bundled models were fitted to.")
    with start_server() as base_url, TemporaryDirectory(prefix="gastrorisk-demo-") as directory:
        resource_count = _load_synthetic_hospital(base_url)
        print(
            f"\n1. A FHIR server at {base_url} holds {resource_count:,} resources, "
            f"{_EXAM_COUNT} exams."
        )

        settings = _create_approved_site(Path(directory), base_url)
        print(f"\n2. The first night.\n{format_run(run_job(settings))}")

        print("\n3. One flagged patient, read back from the server.")
        _print_flagged_patient(settings, base_url)

        print("\n4. The second night. Nothing changed, so nothing is written.")
        print(format_run(run_job(settings)))

        print("\n5. A replay of a synthetic archive, 2016 to 2022.")
        print(f"  Open {replay_sample(output_directory).resolve()}")

        print("\n6. The morning worklist.")
        _export_worklist(settings, output_directory)


def _load_synthetic_hospital(base_url: str) -> int:
    """Return the number of resources uploaded."""
    with track_progress("loading the hospital"):
        today = datetime.now(UTC).date()
        resources = [
            *generate_resources(_EXAM_COUNT - CLINIC_EXAM_COUNT, end_date=today),
            *generate_clinic_cases(today),
        ]
        upload_resources(base_url, resources)
    return len(resources)


def _create_approved_site(directory: Path, base_url: str) -> Settings:
    settings = write_settings_template(directory / "gastrorisk.toml", base_url, base_url, "test")
    with open_for_writing(settings) as store:
        request = create_approval_request(store, RunContext.load(settings))
        record_approval(store, request, "the demo")
    return settings


def _print_flagged_patient(settings: Settings, base_url: str) -> None:
    with open_read_only(settings) as store:
        entries = store.assessments.list_newest(AssessmentFilter.FLAGGED, _EXAM_COUNT)
        assessments = (entry.assessment for entry in entries)
        resource_id = next(a.assessment_id for a in assessments if a.has_documented_lesion)
    risk_assessment, flag = (
        httpx.get(f"{base_url}/{resource_type}/{resource_id}", trust_env=False).json()
        for resource_type in ("RiskAssessment", "Flag")
    )
    prediction = risk_assessment["prediction"][0]
    risk = prediction["qualitativeRisk"]["coding"][0]["code"]
    print(f"RiskAssessment/{resource_id}")
    print(f"  Patient  {risk_assessment['subject']['reference']}")
    print(f"  Exam     {risk_assessment['basis'][0]['display']}")
    print(f"  Result   {prediction['outcome']['text']}: {risk} risk")
    print(f"  Why      {wrap_text(prediction['rationale'], 11).lstrip()}")
    print(f"  Flag     {flag['status']}")


def _export_worklist(settings: Settings, output_directory: Path) -> None:
    with open_read_only(settings) as store:
        worklist = build_worklist(store, RunContext.load(settings), include_closed=True)
    print(format_counts(worklist))
    for group in worklist.groups[:_PRINTED_PATIENT_COUNT]:
        print(format_group(group, worklist.date))
    page_path = output_directory / PAGE_FILE_NAME
    for path in (page_path.with_suffix(".xlsx"), page_path):
        write_worklist(worklist, path)
        print(f"Open {path.resolve()}")
