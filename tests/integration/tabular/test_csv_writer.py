import csv
import io
import os
import stat

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gastrorisk.tabular import read_table, write_csv
from gastrorisk_models.preprocessing.columns import ROW_NUMBER_COLUMN


def test_write_csv_escapes_formulas():
    stream = io.TextIOWrapper(io.BytesIO(), "utf-8")
    texts = ["=1+1", "@a", "-a", "\t=1", "a;=1", "-1.5", "a - b"]
    write_csv(pl.DataFrame({"=name": texts, "number": -1, ROW_NUMBER_COLUMN: 2}), stream)
    header, *rows = csv.reader(io.StringIO(stream.buffer.getvalue().decode()))
    assert header == ["'=name", "number"]
    assert rows == [
        [text, "-1"] for text in ("'=1+1", "'@a", "'-a", "'\t'=1", "a;'=1", "-1.5", "a - b")
    ]


def test_write_csv_writes_utf8_regardless_of_stream_encoding():
    stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    write_csv(pl.DataFrame({"note": ["胃"]}), stream)
    assert stream.buffer.getvalue().decode() == "note\n胃\n"


def test_write_csv_raises_broken_pipe_error_on_closed_pipe():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with (
        io.TextIOWrapper(io.FileIO(write_descriptor, "w"), "utf-8") as pipe,
        pytest.raises(BrokenPipeError),
    ):
        write_csv(pl.DataFrame({"a": [1]}), pipe)


@settings(max_examples=40)
@given(st.lists(st.text("=+-@';,\"\n\t 1a", max_size=6), min_size=1, max_size=20))
def test_write_csv_round_trips_through_owner_only_file(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("written") / "table.csv"
    write_csv(pl.DataFrame({"sex": "male", "age": 1, "note": texts}), path)
    expected = [text.strip() or None for text in texts]
    assert read_table(path, ["sex", "age"])["note"].to_list() == expected
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
