import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from gastrorisk.reporting.suppression import find_suppressed_groups


def make_rows(cell_sizes_by_group):
    """Return one row per patient, given each group's flagged and unflagged patient counts."""
    rows = [
        (group, is_flagged)
        for group, cell_sizes in cell_sizes_by_group.items()
        for is_flagged, cell_size in zip((True, False), cell_sizes, strict=True)
        for _ in range(cell_size)
    ]
    schema = {"group": pl.String, "is_flagged": pl.Boolean}
    return pl.DataFrame(rows, schema, orient="row").with_row_index("patient")


def get_suppressed(**cell_sizes_by_group):
    return find_suppressed_groups(make_rows(cell_sizes_by_group), "group", pl.col("is_flagged"))


def test_suppression_keeps_empty_cells_and_cells_of_ten():
    assert get_suppressed(a=(10, 10), b=(0, 30)) == set()


def test_suppression_adds_next_smallest_group_to_small_group():
    assert get_suppressed(a=(50, 200), b=(20, 80), c=(9, 40)) == {"b", "c"}


def test_suppression_adds_no_group_if_small_groups_pool_to_minimum():
    assert get_suppressed(a=(50, 200), b=(5, 80), c=(9, 40)) == {"b", "c"}


def test_suppression_covers_small_unflagged_cell():
    assert get_suppressed(a=(50, 200), b=(20, 80), c=(40, 2)) == {"b", "c"}


def test_suppression_counts_patients_not_rows():
    rows = make_rows({"a": (0, 40), "b": (0, 40), "c": (0, 90)})
    rows = rows.with_columns(pl.when(group="a").then(pl.col("patient") % 3).otherwise("patient"))
    assert find_suppressed_groups(rows, "group") == {"a", "b"}


@given(st.dictionaries(st.sampled_from("abcdef"), st.tuples(*[st.integers(0, 25)] * 2)))
def test_suppression_leaves_no_small_cell_visible_or_derivable(cell_sizes_by_group):
    groups = {group: sizes for group, sizes in cell_sizes_by_group.items() if any(sizes)}
    suppressed = get_suppressed(**groups)
    disclosed = [size for group in groups.keys() - suppressed for size in groups[group]]
    if suppressed != groups.keys():
        disclosed += [sum(groups[group][outcome] for group in suppressed) for outcome in (0, 1)]
    assert not [size for size in disclosed if 0 < size < 10]
