import io
from datetime import date

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from gastrorisk.errors import InputError
from gastrorisk.tabular import raw_table, read_table
from gastrorisk_models.preprocessing.columns import ROW_NUMBER_COLUMN

KNOWN_COLUMNS = ["sex", "age", "blood_group"]
HEADER = ["sex", "age", "blood_group", "note"]
EXPECTED_ROWS = [("male", "61", "a", "café, two"), ("female", "45.5", None, None)]
TYPED_ROWS = [HEADER, ("male", 61, "a", "café, two"), ("female", 45.5, None, None)]
PLAIN_CSV = 'sex,age,blood_group,note\nmale,61,a,"café, two"\nfemale,45.5,,\n'
SEMICOLON_CSV = "sex;age;blood_group;note\nmale;61;a;café, two\nfemale;45.5;;"


def make_workbook(first_row=0, first_column=0, **rows_by_sheet):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for sheet_name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(sheet_name)
            for row_index, row in enumerate(rows, first_row):
                sheet.write_row(row_index, first_column, row)
    return buffer.getvalue()


def make_parquet(frame):
    buffer = io.BytesIO()
    frame.write_parquet(buffer)
    return buffer.getvalue()


WORKBOOK = make_workbook(data=TYPED_ROWS)
WORKBOOK_WITH_MARGINS = make_workbook(2, 1, data=[["Ward 4"], [], *TYPED_ROWS])
PARQUET = make_parquet(pl.DataFrame(EXPECTED_ROWS, HEADER, orient="row"))


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, file_name="table.csv", **options):
        path = tmp_path / file_name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, KNOWN_COLUMNS, **options)

    return write_and_read


EQUIVALENT_FILES = {
    "plain.csv": PLAIN_CSV,
    "no_extension": PLAIN_CSV,
    "byte_order_mark.csv": "\ufeff" + PLAIN_CSV,
    "crlf.csv": PLAIN_CSV.replace("\n", "\r\n"),
    "cr.csv": PLAIN_CSV.replace("\n", "\r"),
    "semicolons.csv": SEMICOLON_CSV,
    "semicolons_from_excel.csv": "\ufeff" + SEMICOLON_CSV.replace("\n", "\r\n"),
    "semicolons_cr.csv": SEMICOLON_CSV.replace("\n", "\r"),
    "semicolons_with_title.csv": "Ward 4\n\n" + SEMICOLON_CSV,
    "tabs.txt": SEMICOLON_CSV.replace(";", "\t"),
    "pipes.txt": SEMICOLON_CSV.replace(";", "|"),
    "sep_line.csv": "sep=,\n" + PLAIN_CSV,
    "titles.csv": 'Ward "4" list; by age\nExported,today\n\n' + PLAIN_CSV,
    "empty_rows.csv": PLAIN_CSV.replace("\n", "\n\n,,,\n  \n"),
    "spaces.csv": (
        ' Sex , AGE, Blood group, note\nmale\xa0, 61, a, "café, two"\nfemale, 45.5, , \n'
    ),
    "trailing_separators.csv": PLAIN_CSV.replace("\n", ",\n"),
    "trailing_separator_in_header.csv": PLAIN_CSV.replace("note", "note,"),
    "trailing_separators_in_body.csv": PLAIN_CSV.replace("\n", ",\n").replace("note,", "note"),
    "decomposed_accents.csv": PLAIN_CSV.replace("é", "e\u0301"),
    "workbook.xlsx": WORKBOOK,
    "UPPER_CASE.XLSX": WORKBOOK,
    "notes.xlsx": make_workbook(notes=[["age", "in years"]], data=TYPED_ROWS, blank=[]),
    "margins.xlsx": WORKBOOK_WITH_MARGINS,
    "table.parquet": PARQUET,
}


@pytest.mark.parametrize("file_name", EQUIVALENT_FILES)
def test_read_table_returns_same_rows_for_each_format_variant(read_content, file_name):
    table = read_content(EQUIVALENT_FILES[file_name], file_name).drop(ROW_NUMBER_COLUMN)
    assert (table.columns, table.rows()) == (HEADER, EXPECTED_ROWS)


# The expected message, and the extension and content that cause it.
INVALID_FILES = {
    "the file is empty": (".csv", "\n"),
    "no header": (".csv", "male,61,a\n"),
    "not UTF-8": (".csv", PLAIN_CSV.encode("cp1252")),
    "not UTF-8 text": (".csv", ("sex,age\n" + "male,61\n" * 5000 + "é,1\n").encode("cp1252")),
    r"name ends in \.xlsx": (".csv", WORKBOOK),
    "more than one column is named age": (".csv", "sex,age,Age\nmale,1,2\n"),
    "missing columns: age": (".csv", "sex,years\nmale,61\n"),
    "row 4 has 5 cells, but the header has 4": (".csv", PLAIN_CSV + "male,45,5,a,\n"),
    "row 4 has 3 cells, but the header has 4": (".csv", PLAIN_CSV + "male,a,x\n"),
    "row 2 has 3 cells, but the header has 2": (".csv", "sex,age\nmale,45,5\n"),
    "row 3 has 1 cells, but the header has 2": (".csv", "sex,age\nmale,45\nmale\n"),
    "row 4: .* close each quoted cell": (".csv", PLAIN_CSV + 'male,1,a,"open\nmale,2,a,"shut"\n'),
    "row 1 has too many values for a title": (".csv", "male,61,a,x\n" + PLAIN_CSV),
    "sheets 'one' and 'two'": (".xlsx", make_workbook(one=TYPED_ROWS, two=TYPED_ROWS)),
    "not a readable workbook": (".xlsx", WORKBOOK[:500]),
    r"another format than \.xls": (".xls", PLAIN_CSV),
    "not a readable Parquet file": (".parquet", PARQUET[:-20]),
}


@pytest.mark.parametrize("expected_message", INVALID_FILES)
def test_read_table_rejects_invalid_file_with_its_cause(read_content, expected_message):
    extension, content = INVALID_FILES[expected_message]
    with pytest.raises(InputError, match=expected_message):
        read_content(content, f"table{extension}", required_columns=["age"])


def test_read_table_names_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"missing\.csv: No such file"):
        read_table(tmp_path / "missing.csv", KNOWN_COLUMNS)


@pytest.mark.parametrize(
    ("limit_name", "limit", "file_name"),
    [
        ("MAX_BYTES", 20, "plain.csv"),
        ("MAX_BYTES", len(WORKBOOK), "workbook.xlsx"),
        ("MAX_CELLS", 5, "plain.csv"),
        ("MAX_CELLS", 5, "semicolons.csv"),
        ("MAX_CELLS", 5, "table.parquet"),
    ],
)
def test_read_table_enforces_size_limits(read_content, monkeypatch, limit_name, limit, file_name):
    monkeypatch.setattr(raw_table, limit_name, limit)
    with pytest.raises(InputError, match="more than the limit"):
        read_content(EQUIVALENT_FILES[file_name], file_name)


def test_read_table_numbers_rows_as_a_spreadsheet_does(read_content):
    assert read_content('Title\n\nsex,age\n"a\nb",1\n\nc,2\n')[ROW_NUMBER_COLUMN].to_list() == [
        4,
        6,
    ]
    assert read_content(WORKBOOK_WITH_MARGINS, "table.xlsx")[ROW_NUMBER_COLUMN].to_list() == [6, 7]


def test_read_table_accepts_header_without_rows(read_content):
    assert read_content("sex,age\n").shape == (0, 3)


def test_read_table_keeps_unnamed_column_with_values(read_content):
    assert read_content(",sex,age\n007,male,61\n").row(0, named=True)["column 1"] == "007"


def test_read_table_treats_inch_mark_as_text(read_content):
    table = read_content('sex,note\nmale,5" tall\nfemale,6" tall\n')
    assert table["note"].to_list() == ['5" tall', '6" tall']


def test_read_table_converts_typed_cells_to_text(read_content):
    day = date(2020, 3, 4)
    frame = pl.DataFrame({"sex": [True], "age": [float("nan")], "date": [day], "of": [["a", "b"]]})
    parquet_row = read_content(make_parquet(frame), "table.parquet").row(0)
    workbook_row = read_content(make_workbook(data=[["sex", "date"], [True, day]]), "t.xlsx").row(0)
    assert parquet_row[:4] == ("true", None, "2020-03-04", "a b")
    assert workbook_row[:2] == ("true", "2020-03-04")


CELLS = st.one_of(
    st.text("a1 #'=é\t", max_size=3),
    st.text('a ,"', max_size=3).map(lambda text: '"' + text.replace('"', '""') + '"'),
)


@given(st.lists(st.tuples(CELLS, CELLS), max_size=5), st.sampled_from(["\n", "\r\n"]))
def test_polars_and_csv_module_parse_rows_alike(tmp_path_factory, rows, line_ending):
    body = "".join(line_ending + ",".join(row) for row in rows)
    path = tmp_path_factory.mktemp("parsers") / "table.csv"
    tables = []
    for header in ("sex,age", "sex, age"):  # the space selects the csv module
        path.write_bytes((header + body).encode())
        tables.append(read_table(path, KNOWN_COLUMNS))
    assert tables[0].equals(tables[1])
