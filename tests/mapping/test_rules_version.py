"""The features of a fixed corpus change only together with the mapping fingerprint.

After a deliberate change, run `python -m tests.mapping.test_rules_version` to update the snapshot.
"""

import hashlib
import json
import sys
from datetime import date, timedelta
from pathlib import Path

from tests.support.fhir_builders import (
    ATROPHY,
    CANCER,
    HIGH_RISK_ANSWERS,
    INDEX_DATE,
    LOCAL,
    LOINC,
    extract_features,
    load_bundled_mapping,
    make_attachment,
    make_concept,
    make_condition,
    make_exam,
    make_observation,
    make_patient,
    make_quantity,
    make_questionnaire_response,
    make_reference,
)

SNAPSHOT_PATH = Path(__file__).with_suffix(".json")
INCREMENT_MESSAGE = "features changed under the same fingerprint; increment RULES_VERSION"

REPORT_TEXTS = [
    "The stomach is normal.",
    "Chronic superficial gastritis. No ulcer or polyp.",
    "A 6 mm ulcer at the incisura, not bleeding.",
    "Duodenal ulcer. The gastric mucosa is unremarkable.",
    "Possible atrophy of the antrum.",
    "History of gastric polyps, none seen today.",
    "Mother had gastric cancer. Normal stomach.",
    "Food obscures the fundus.",
    "A submucosal mass in the gastric body.",
    "Active bleeding in the antrum. Urgent gastroscopy is advised.",
    "Zqxw sign in the antrum.",
    "慢性非萎缩性胃炎，未见溃疡。",
    "胃体息肉，胃窦肠化。",
    "Magenkarzinom im Antrum.",
]
# Each window of the mapping, in days before the index date, and the day beyond it.
BOUNDARY_DAYS = [-1, 0, 30, 31, 90, 91]


def subtract_days(day_count):
    return (date.fromisoformat(INDEX_DATE) - timedelta(day_count)).isoformat()


def iter_records():
    """Yield the resources of each patient, besides a normal exam and a low-risk session."""
    for text in REPORT_TEXTS:
        yield [make_exam(codes=[], conclusion=text)]
        yield [make_exam(codes=[], presentedForm=[make_attachment(f"<p>{text}</p>", "text/html")])]
        yield [make_condition(code={"text": text})]
    for day in map(subtract_days, BOUNDARY_DAYS):
        yield [make_condition(day=day)]
        yield [make_condition(code=CANCER, day=day)]
        yield [
            make_exam(codes=[], code={"text": "Pathology"}, conclusion="Adenocarcinoma"),
            make_exam(code={"text": "Gastroscopy"}, day=day),
        ]
    for code in (ATROPHY, "K31.7", "K31.821", "Z85.02", "I10", make_concept("7", LOCAL)):
        yield [make_condition(code=code)]
    for status in ("preliminary", "unknown", "amended", "cancelled"):
        yield [make_exam(codes=["K25.9"], status=status)]
    yield [make_exam(presentedForm=[make_attachment(b"\xff\xd8\xff", "image/jpeg")])]
    yield [make_questionnaire_response(answers=HIGH_RISK_ANSWERS, day=subtract_days(1))]
    yield [
        make_questionnaire_response(answers={"fruit": "daily"}, day="2022-07-01"),
        make_observation(
            "", make_concept("29463-7", LOINC), valueQuantity=make_quantity(150, "lb")
        ),
        make_observation("", make_concept("8302-2", LOINC), valueQuantity=make_quantity(170, "cm")),
        make_observation("", make_concept("72166-2", LOINC), valueString="Former smoker"),
    ]


def compute_snapshot():
    resources = []
    for patient_index, record in enumerate(iter_records()):
        id = f"p{patient_index}"
        subject = make_reference(f"Patient/{id}")
        record = [make_exam(), make_questionnaire_response(), *record]
        resources += [make_patient(id)]
        resources += [
            resource | {"id": f"{id}-{index}", "subject": subject}
            for index, resource in enumerate(record)
        ]
    features = extract_features(*resources)
    rows = [frame.rows() for frame in features.frames.values()]
    rows.append(features.summaries.sort("source").select("source", "findings").rows())
    return {
        "fingerprint": load_bundled_mapping().fingerprint,
        "features": hashlib.sha256(json.dumps(rows, default=str).encode()).hexdigest(),
    }


def needs_increment(snapshot, pinned):
    return snapshot["fingerprint"] == pinned["fingerprint"] and snapshot != pinned


def test_features_change_only_with_fingerprint():
    snapshot, pinned = compute_snapshot(), json.loads(SNAPSHOT_PATH.read_text())
    assert not needs_increment(snapshot, pinned), INCREMENT_MESSAGE
    assert snapshot == pinned, __doc__


if __name__ == "__main__":
    new_snapshot = compute_snapshot()
    if needs_increment(new_snapshot, json.loads(SNAPSHOT_PATH.read_text())):
        sys.exit(INCREMENT_MESSAGE)
    SNAPSHOT_PATH.write_text(json.dumps(new_snapshot, indent=2) + "\n")
