from collections import Counter
from random import Random

import numpy as np
import pytest

from gastrorisk.validation.exams import ExamOutcome, ExamResult
from gastrorisk.validation.sampling import allocate_sample, draw_sample


@pytest.mark.parametrize(
    ("sizes", "sample_size", "expected"),
    [
        ((900, 90, 60), 200, (100, 50, 50)),
        ((900, 90, 5), 200, (130, 65, 5)),
        ((4, 2, 1), 200, (4, 2, 1)),
        ((900, 90, 60), 3, (1, 1, 1)),
    ],
)
def test_allocation_fills_sample_and_covers_each_stratum(sizes, sample_size, expected):
    row_counts = allocate_sample(dict(zip(ExamOutcome, sizes, strict=True)), sample_size)
    assert tuple(row_counts[stratum] for stratum in ExamOutcome) == expected


def test_selection_is_uniform_and_row_order_reveals_no_stratum():
    exams = [
        ExamResult(f"{outcome}{index}", None, "", outcome, frozenset(), None, None, None)
        for outcome in ExamOutcome
        for index in range(10)
    ]
    random = Random(0)
    samples = [draw_sample(exams, 8, random) for _ in range(2000)]
    is_low = np.array([[exam.outcome is ExamOutcome.LOW for exam in rows] for rows in samples])
    assert is_low.mean(axis=0) == pytest.approx([0.5] * 8, abs=0.04)
    selection_counts = Counter(exam.source for rows in samples for exam in rows)
    assert [selection_counts[f"low{index}"] for index in range(10)] == pytest.approx(
        [800] * 10, abs=80
    )
