import zipfile
from datetime import date

import polars as pl
import pytest

from gastrorisk.errors import InputError
from gastrorisk.tabular import read_table
from gastrorisk.tabular.spreadsheet_writer import write_spreadsheet

TEXTS = ["=1+1", "{=SUM(1)}", "@A1", "00123", "http://example.org", "<r>a & b</r>", '胃, "x"\ny']


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_text_round_trips_in_owner_only_file(tmp_path, extension):
    path = tmp_path / f"table.{extension}"
    path.touch(mode=0o644)
    write_spreadsheet(pl.DataFrame({"text": TEXTS, "date": date(2026, 3, 1)}), path)
    table = read_table(path, ["text", "date"])
    assert table["text"].to_list() == TEXTS and set(table["date"]) == {"2026-03-01"}
    assert path.stat().st_mode & 0o777 == 0o600


def test_workbook_has_no_formula_or_link(tmp_path):
    write_spreadsheet(pl.DataFrame({"text": TEXTS}), tmp_path / "table.xlsx")
    with zipfile.ZipFile(tmp_path / "table.xlsx") as archive:
        sheet_xml = archive.read("xl/worksheets/sheet1.xml").decode()
    assert "<f" not in sheet_xml and "hyperlink" not in sheet_xml


@pytest.mark.parametrize(
    ("name", "message"), [("table.txt", "must end in"), ("missing/table.csv", "cannot be written")]
)
def test_invalid_path_raises_input_error(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_spreadsheet(pl.DataFrame({"text": TEXTS}), tmp_path / name)
