"""Turns a table's cells into statements that keep each value beside its labels."""

from collections.abc import Iterator, Sequence

type Row = Sequence[str]

# Longer labels are prose. Repeating them for each cell would also take quadratic memory.
_MAX_LABEL_LENGTH = 60


def format_table(rows: Sequence[Row], header: Row | None) -> Iterator[str]:
    """Yield the lines of a table.

    Args:
        rows: The text of each cell, without the header row.
        header: The column headers, or None if the table has none.
    """
    if header and _is_grid(rows, header):
        format_row = _format_labelled_row if _has_row_labels(rows, header) else _format_record
        for row in rows:
            yield from format_row(row, header)
    else:
        for row in [header or (), *rows]:
            yield ": ".join(filter(None, row))


def _is_grid(rows: Sequence[Row], header: Row) -> bool:
    return (
        bool(rows)
        and all(len(row) == len(header) for row in rows)
        and max(map(len, header)) <= _MAX_LABEL_LENGTH
    )


def _has_row_labels(rows: Sequence[Row], header: Row) -> bool:
    """Return whether the first column names each row, rather than holding one more value."""
    labels = {row[0] for row in rows}
    values = {cell for row in rows for cell in row[1:]}
    if not labels.isdisjoint(values) or max(map(len, labels)) > _MAX_LABEL_LENGTH:
        return False
    return not header[0] or (len(header) > 2 and len(rows) > 1)


def _format_record(row: Row, header: Row) -> Iterator[str]:
    """A body site in one column and its finding in the next are one statement."""
    yield ", ".join(f"{name}: {value}" for name, value in zip(header, row, strict=True) if value)


def _format_labelled_row(row: Row, header: Row) -> Iterator[str]:
    label, *values = row
    if not any(values):
        yield label
    for name, value in zip(header[1:], values, strict=True):
        if value:
            yield f"{label} {name}: {value}"
