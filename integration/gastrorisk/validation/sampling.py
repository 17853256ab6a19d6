"""Stratified random sampling, and the weights that undo it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from random import Random

from gastrorisk.validation.exams import ExamOutcome, ExamResult

# Half of a sample are low results, among which a missed finding is both rarest and most harmful.
_ALLOCATION_SHARES = {ExamOutcome.LOW: 2, ExamOutcome.HIGH: 1, ExamOutcome.NOT_SCORED: 1}


def allocate_sample(
    stratum_sizes: Mapping[ExamOutcome, int], sample_size: int
) -> Counter[ExamOutcome]:
    """Return each stratum's row count. The others take the share that a small one cannot fill."""
    row_counts: Counter[ExamOutcome] = Counter()
    for _ in range(min(sample_size, sum(stratum_sizes.values()))):
        open_strata = (name for name, size in stratum_sizes.items() if row_counts[name] < size)
        stratum = min(open_strata, key=lambda name: row_counts[name] / _ALLOCATION_SHARES[name])
        row_counts[stratum] += 1
    return row_counts


def draw_sample(exams: Iterable[ExamResult], sample_size: int, random: Random) -> list[ExamResult]:
    """Return up to `sample_size` exams, shuffled so that their order reveals no stratum."""
    strata: dict[ExamOutcome, list[ExamResult]] = defaultdict(list)
    for exam in exams:
        strata[exam.outcome].append(exam)
    sizes = {stratum: len(members) for stratum, members in strata.items()}
    sample = [
        exam
        for stratum, row_count in allocate_sample(sizes, sample_size).items()
        for exam in random.sample(strata[stratum], row_count)
    ]
    random.shuffle(sample)
    return sample


def compute_weights(stratum_sizes: Mapping[str, int], strata: Sequence[str]) -> list[float]:
    """Return the number of exams that each labelled row represents, given its stratum."""
    row_counts = Counter(strata)
    return [stratum_sizes[stratum] / row_counts[stratum] for stratum in strata]
