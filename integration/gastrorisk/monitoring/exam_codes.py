"""Finds the unmapped codes that may be an exam, and which of them are new."""

from collections.abc import Iterable, Sequence

from gastrorisk.domain.runs import Run, SourceStatistics


def list_source_statistics(runs: Iterable[Run]) -> list[SourceStatistics]:
    return [run.source_statistics for run in runs if run.source_statistics]


def count_possible_exam_codes(history: Sequence[SourceStatistics]) -> dict[str, int]:
    """Return the codes that are still unmapped, with the largest count that one read gave each.

    An incremental read sees only changed resources, so a code holds until a complete, full read
    lacks it. A change of the mapping makes the next read a full one.

    Args:
        history: The statistics of each run that read the source, newest first.
    """
    counts: dict[str, int] = {}
    for statistics in history:
        for code, count in statistics.possible_exam_codes.items():
            counts[code] = max(count, counts.get(code, 0))
        if statistics.is_full_read and statistics.is_complete:
            break
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def count_new_exam_codes(history: Sequence[SourceStatistics]) -> dict[str, int]:
    """Return those of `count_possible_exam_codes` that the first run did not find."""
    return {
        code: count
        for code, count in count_possible_exam_codes(history).items()
        if code not in history[-1].possible_exam_codes
    }
