"""A few recent exams that give the demo's worklist every priority and state, on any date."""

from collections.abc import Iterator
from datetime import date, timedelta
from random import Random
from typing import NamedTuple

from gastrorisk.demo.patient import Resource, SyntheticPatient


class _Exam(NamedTuple):
    """`age_days` and `gastroscopy_age_days` count back from today."""

    age_days: int
    conclusion: str
    gastroscopy_age_days: int | None = None


_EXAMS_BY_PATIENT = (
    [_Exam(19, "A 35 mm mass in the gastric antrum, suspicious for carcinoma. Recommend biopsy.")],
    [
        _Exam(160, "A 6 mm ulcer at the gastric angle. Recommend repeat examination in 8 weeks."),
        _Exam(1, "Active bleeding from an ulcer in the antrum. Recommend urgent gastroscopy."),
    ],
    [_Exam(4, "A 4 cm mass in the duodenum. Normal stomach. Recommend CT and biopsy.")],
    [_Exam(30, "Appearances suggest gastric cancer. Recommend gastroscopy with biopsy.", 22)],
)
CLINIC_EXAM_COUNT = sum(map(len, _EXAMS_BY_PATIENT))


def generate_clinic_cases(today: date) -> Iterator[Resource]:
    """Yield the resources, each after those that it references."""
    random = Random(0)
    for number, exams in enumerate(_EXAMS_BY_PATIENT, 1):
        patient = SyntheticPatient(f"synthetic-case-{number}", random)
        patient.add_patient_resource(
            gender=random.choice(("female", "male")),
            birthDate=str(today - timedelta(random.randrange(50 * 365, 75 * 365))),
        )
        for exam in exams:
            patient.add_report("exam", today - timedelta(exam.age_days), conclusion=exam.conclusion)
            if exam.gastroscopy_age_days is not None:
                day = today - timedelta(exam.gastroscopy_age_days)
                patient.add_report("gastroscopy", day, conclusion="Gastric biopsies were taken.")
        yield from patient.resources
