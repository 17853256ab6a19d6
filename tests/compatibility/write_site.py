"""Write a site directory with a released `gastrorisk` executable, as a fixture for later releases.

Usage: python write_site.py EXECUTABLE SITE_DIRECTORY

The ledger and the audit log record absolute paths, so choose a neutral SITE_DIRECTORY such as
/srv/gastrorisk. `data/format_1` is the output of commit 1704ba6 and must never be regenerated
with a later one.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

SITE_SYSTEM = "https://hospital.example/codes"
EXAM_CODE = {"coding": [{"system": "http://www.ama-assn.org/go/cpt", "code": "0651T"}]}
NORMAL_CONCLUSION = "Normal gastric mucosa."
ULCER_CONCLUSION = "Gastric ulcer."

SETTINGS = """\
format = 1
environment = "test"
source_name = "compatibility"
start_date = 2015-01-01

[source]
address = "source"

[destination]
address = "destination"

[models]
lesion = "models/lesion"
cancer-risk = "models/cancer-risk"

[mapping]
codes = "codes.csv"
phrases = "phrases"

[schedule]
cron = "30 1 * * mon-fri"
timezone = "Asia/Shanghai"

[limits]
brake_minimum = 25
brake_changed_share = 0.1
brake_flagged_ratio = 3
stale_after_hours = 48
"""

CODES = f"""\
meaning,system,code,answer
exam,{SITE_SYSTEM},MC01,
gastric_ulcer + bleeding,{SITE_SYSTEM},U2,
normal,{SITE_SYSTEM},N0,
"""

PHRASES = """\
format = 1

[findings]
gastric_polyps = ["zorbic nodule{|s}"]

[grammar]
word = ["gc"]
"""


def make_records(name, birth_date="1961-04-02", **report_elements):
    patient = {"resourceType": "Patient", "id": name, "gender": "female"}
    if birth_date:
        patient["birthDate"] = birth_date
    report = {
        "resourceType": "DiagnosticReport",
        "id": name,
        "status": "final",
        "code": EXAM_CODE,
        "subject": {"reference": f"Patient/{name}"},
        "effectiveDateTime": "2024-05-06",
    }
    return [patient, report | report_elements]


def make_site_concept(code):
    return {"coding": [{"system": SITE_SYSTEM, "code": code}]}


def make_questionnaire_records(name, template):
    patient, _ = make_records(name)
    response = {key: template[key] for key in ("resourceType", "status", "questionnaire", "item")}
    subject = {"reference": f"Patient/{name}"}
    return [patient, response | {"id": name, "subject": subject, "authored": "2024-05-06"}]


def read_ndjson(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_ndjson(path, resources):
    path.write_text("".join(json.dumps(resource) + "\n" for resource in resources))


def update_resource(path, patient_id, changes):
    subject = {"reference": f"Patient/{patient_id}"}
    resources = read_ndjson(path)
    write_ndjson(path, [r | changes if r.get("subject") == subject else r for r in resources])


def write_site(executable, site):
    def run_cli(*arguments):
        command = [executable, *arguments]
        result = subprocess.run(command, cwd=site, stdout=subprocess.PIPE, text=True, check=False)
        assert result.returncode in (0, 3), command
        return result.stdout

    (site / "phrases").mkdir(parents=True)
    (site / "phrases/site.toml").write_text(PHRASES)
    (site / "codes.csv").write_text(CODES)

    run_cli("sample", "--exams", "600", "--out", "training")
    run_cli("init", "--source", "training", "--destination", "unused", "--environment", "test")
    run_cli("train", "lesion", "--out", "models/lesion")
    run_cli("ratings", "--out", "ratings.csv")
    run_cli("train", "cancer-risk", "--ratings", "ratings.csv", "--out", "models/cancer-risk")
    responses = read_ndjson(site / "training/QuestionnaireResponse.ndjson")
    template = max(responses, key=lambda response: len(response["item"]))
    shutil.rmtree(site / "training")
    (site / "gastrorisk.toml").write_text(SETTINGS)

    run_cli("sample", "--exams", "12", "--out", "source")
    site_exam = make_site_concept("MC01")
    write_ndjson(
        site / "source/first.ndjson",
        [
            *make_records("site-code", code=site_exam, conclusionCode=[make_site_concept("U2")]),
            *make_records("site-phrase", conclusion="A zorbic nodule in the gastric antrum."),
            *make_records("edited", conclusion=ULCER_CONCLUSION),
            *make_records("closed-flag", conclusion=ULCER_CONCLUSION),
            *make_records("restored", conclusion=ULCER_CONCLUSION),
            *make_records("normal", conclusion=NORMAL_CONCLUSION),
        ],
    )
    run_cli("run")
    run_cli("approve", "--by", "Tester", "--yes")
    run_cli("run")

    update_resource(site / "source/first.ndjson", "restored", {"conclusion": NORMAL_CONCLUSION})
    write_ndjson(
        site / "source/second.ndjson",
        [
            *make_records("retracted-high", conclusion=ULCER_CONCLUSION),
            *make_records("retracted-low", conclusion=NORMAL_CONCLUSION),
            *make_records("retracted-no-age", birth_date=None, conclusion=ULCER_CONCLUSION),
            *make_questionnaire_records("retracted-questionnaire", template),
        ],
    )
    retracted_run = json.loads(run_cli("run", "--json"))["run"]
    outputs = {"retract": run_cli("retract", "--run", retracted_run, "--json")}

    note = {"note": [{"text": "Discussed with the patient."}]}
    update_resource(site / "destination/RiskAssessment.ndjson", "edited", note)
    update_resource(site / "destination/Flag.ndjson", "closed-flag", {"status": "inactive"})
    outputs["run"] = run_cli("run", "--full", "--json")
    outputs["status"] = run_cli("status", "--json")
    outputs["explain"] = run_cli("explain", "Patient/edited", "--json")
    (site / "outputs").mkdir()
    for command, output in outputs.items():
        (site / f"outputs/{command}.json").write_text(output)
    run_cli("audit", "export", "--out", "outputs/audit.csv")
    run_cli("features", "--source", "source", "--out", "outputs/features")
    for model_name in ("lesion", "cancer-risk"):
        table = f"outputs/features/{model_name}.csv"
        scores = run_cli("score", model_name, table, "--model", f"models/{model_name}")
        (site / f"outputs/{model_name}.csv").write_text(scores)


if __name__ == "__main__":
    write_site(sys.argv[1], Path(sys.argv[2]))
