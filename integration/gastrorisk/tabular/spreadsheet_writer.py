"""Writes the CSV and Excel files that a person fills in. Text is never evaluated as a formula."""

import datetime
import io
import math
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
lazy import xlsxwriter

from gastrorisk.errors import InputError
from gastrorisk.files import write_atomically
from gastrorisk.tabular.csv_writer import encode_csv

_DEFAULT_COLUMN_WIDTH = 18
_LINE_HEIGHT_POINTS = 15
_MAX_LINE_COUNT = 27  # Excel's limit is 409 points
_FIRST_EXCEL_DATE = datetime.date(1900, 3, 1)
_CELL_STYLE = {"text_wrap": True, "valign": "top", "align": "left", "bottom": 7}
_HEADER_STYLE = {"bold": True, "bg_color": "#005C91", "font_color": "#FFFFFF"}
_INPUT_STYLE = {"bg_color": "#FFF9DB", "num_format": "@"}


@dataclass(frozen=True)
class SheetLayout:
    """The appearance of a workbook. Mappings are keyed by column name.

    Attributes:
        sheet_name: The name of the table's sheet.
        column_widths: In characters.
        input_columns: Shaded, and formatted as text so that a leading `+` or `-` stays text.
        choices: The values of each drop-down list. Other values can still be typed.
        input_hints: Shown when a cell with a drop-down list is selected; up to 255 characters.
        highlighted_values: The values that are shown in red.
        frozen_column_count: The number of columns that stay visible while scrolling.
        help_rows: The cells of a second sheet, named Help.
    """

    sheet_name: str = "Sheet1"
    column_widths: Mapping[str, int] = field(default_factory=dict)
    input_columns: Collection[str] = ()
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    input_hints: Mapping[str, str] = field(default_factory=dict)
    highlighted_values: Mapping[str, str] = field(default_factory=dict)
    frozen_column_count: int = 0
    help_rows: Sequence[Sequence[str]] = ()


def write_spreadsheet(frame: pl.DataFrame, path: Path, layout: SheetLayout | None = None) -> None:
    """Replace `path`, which ends in `.csv` or `.xlsx`, with an owner-only file."""
    match path.suffix.lower():
        case ".csv":
            write_export_file(path, encode_csv(frame))
        case ".xlsx":
            write_export_file(path, encode_workbook(frame, layout or SheetLayout()))
        case _:
            raise InputError(f"{path}: the name must end in .csv or .xlsx")


def write_export_file(path: Path, content: bytes) -> None:
    """Replace `path` atomically with an owner-only file."""
    try:
        with write_atomically(path) as file:
            file.write(content)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None


def encode_workbook(frame: pl.DataFrame, layout: SheetLayout) -> bytes:
    buffer = io.BytesIO()
    # Without `in_memory`, the cells would pass through temporary files.
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet(layout.sheet_name)
        for column_index, column in enumerate(frame):
            _write_column(workbook, sheet, column_index, column, layout)
        _set_row_heights(sheet, frame, layout)
        _configure_view(sheet, frame, layout)
        if layout.help_rows:
            _add_help_sheet(workbook, layout.help_rows)
        _add_drop_down_lists(workbook, sheet, frame, layout)
    return buffer.getvalue()


def _write_column(
    workbook: Any, sheet: Any, column_index: int, column: pl.Series, layout: SheetLayout
) -> None:
    style = _CELL_STYLE | (_INPUT_STYLE if column.name in layout.input_columns else {})
    cell_format = workbook.add_format(style)
    date_format = workbook.add_format(style | {"num_format": "yyyy-mm-dd"})
    highlight_format = workbook.add_format(style | {"bold": True, "font_color": "#B3261E"})
    highlighted_value = layout.highlighted_values.get(column.name)
    sheet.set_column(column_index, column_index, _get_column_width(column.name, layout))
    sheet.write_string(0, column_index, column.name, workbook.add_format(_HEADER_STYLE))
    for row_index, value in enumerate(column.to_list(), 1):
        match value:
            case None:
                sheet.write_blank(row_index, column_index, None, cell_format)
            case datetime.date() if value.toordinal() >= _FIRST_EXCEL_DATE.toordinal():
                sheet.write_datetime(row_index, column_index, value, date_format)
            case int() | float():
                sheet.write_number(row_index, column_index, value, cell_format)
            case _:
                text_format = highlight_format if value == highlighted_value else cell_format
                sheet.write_string(row_index, column_index, _guard_text(str(value)), text_format)


def _guard_text(text: str) -> str:
    """xlsxwriter copies a string in `<r>` tags into the file as XML, without escaping it."""
    return f"{text} " if text.endswith("</r>") else text


def _get_column_width(column_name: str, layout: SheetLayout) -> int:
    return layout.column_widths.get(column_name, _DEFAULT_COLUMN_WIDTH)


def _set_row_heights(sheet: Any, frame: pl.DataFrame, layout: SheetLayout) -> None:
    """Fit each row to its wrapped text, which not every spreadsheet program does on opening."""
    widths = [_get_column_width(name, layout) for name in frame.columns]
    for row_index, row in enumerate(frame.iter_rows(), 1):
        line_count = max(map(_count_wrapped_lines, row, widths, strict=True))
        sheet.set_row(row_index, min(line_count, _MAX_LINE_COUNT) * _LINE_HEIGHT_POINTS + 2)


def _count_wrapped_lines(value: object, column_width: int) -> int:
    if not isinstance(value, str):
        return 1
    return sum(math.ceil(_measure_width(line) / column_width) or 1 for line in value.split("\n"))


def _measure_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return len(text) + sum(
        unicodedata.east_asian_width(character) in ("W", "F") for character in text
    )


def _configure_view(sheet: Any, frame: pl.DataFrame, layout: SheetLayout) -> None:
    sheet.freeze_panes(1, layout.frozen_column_count)
    sheet.autofilter(0, 0, frame.height, frame.width - 1)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)
    sheet.repeat_rows(0)


def _add_help_sheet(workbook: Any, rows: Sequence[Sequence[str]]) -> None:
    sheet = workbook.add_worksheet("Help")
    sheet.set_column(0, 0, 26)
    for row_index, row in enumerate(rows):
        for column_index, text in enumerate(row):
            sheet.write_string(row_index, column_index, text)


def _add_drop_down_lists(
    workbook: Any, sheet: Any, frame: pl.DataFrame, layout: SheetLayout
) -> None:
    """Put the values on a hidden sheet, because an inline list is limited to 255 characters."""
    if not layout.choices or frame.is_empty():
        return
    choices_sheet = workbook.add_worksheet("Choices")
    choices_sheet.hide()
    for list_index, (column_name, values) in enumerate(layout.choices.items()):
        choices_sheet.write_column(0, list_index, values)
        cell_range = xlsxwriter.utility.xl_range_abs(0, list_index, len(values) - 1, list_index)
        validation = {
            "validate": "list",
            "source": f"=Choices!{cell_range}",
            "show_error": False,
            "input_message": layout.input_hints.get(column_name, ""),
        }
        column_index = frame.get_column_index(column_name)
        sheet.data_validation(1, column_index, frame.height, column_index, validation)
