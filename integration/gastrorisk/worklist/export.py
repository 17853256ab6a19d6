"""Writes the worklist to a file, and to `worklist.directory` after each run."""

import re
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from gastrorisk.domain.identifiers import hash_bytes
from gastrorisk.errors import InputError
from gastrorisk.progress import log_warning
from gastrorisk.runtime.context import RunContext
from gastrorisk.state.store import StateStore
from gastrorisk.tabular.spreadsheet_writer import (
    encode_workbook,
    write_export_file,
    write_spreadsheet,
)
from gastrorisk.worklist.builder import build_worklist
from gastrorisk.worklist.entries import Worklist
from gastrorisk.worklist.page import render_page
from gastrorisk.worklist.sheet import WORKBOOK_LAYOUT, build_frame

PAGE_FILE_NAME = "worklist.html"
WORKBOOK_RETENTION_DAYS = 7

_DIGEST_LENGTH = 8
_WORKBOOK_NAME = re.compile(r"worklist-(?P<date>\d{4}-\d\d-\d\d)-\d{6}-(?P<digest>\w+)\.xlsx")


def write_worklist(worklist: Worklist, path: Path) -> None:
    """Replace `path`, which ends in `.csv`, `.xlsx` or `.html`."""
    if path.suffix.lower() == ".html":
        write_export_file(path, render_page(worklist).encode())
    else:
        write_spreadsheet(build_frame(worklist), path, WORKBOOK_LAYOUT)


def export_nightly_worklist(store: StateStore, context: RunContext) -> None:
    """Write the open entries to `worklist.directory`, if it is set."""
    if directory := context.settings.worklist.directory:
        worklist = build_worklist(store, context)
        for warning in worklist.warnings:
            log_warning(f"worklist: {warning}")
        publish_worklist(worklist, directory)


def publish_worklist(worklist: Worklist, directory: Path) -> Path:
    """Add a workbook to `directory` and replace its page. Return the path of the workbook.

    An earlier workbook may be open with unsaved decisions, so each gets a new name. The name ends
    in a digest of the content, which later shows whether anyone has saved the file.
    """
    content = encode_workbook(build_frame(worklist), WORKBOOK_LAYOUT)
    now = datetime.now(UTC).astimezone(worklist.read_time.tzinfo)
    workbook_path = directory / f"worklist-{now:%Y-%m-%d-%H%M%S}-{_compute_digest(content)}.xlsx"
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{directory}: {error.strerror}; fix worklist.directory") from None
    if not workbook_path.exists():
        write_export_file(workbook_path, content)
    page = render_page(worklist, workbook_path.name)
    write_export_file(directory / PAGE_FILE_NAME, page.encode())
    _delete_unedited_workbooks(directory, now.date() - timedelta(WORKBOOK_RETENTION_DAYS))
    return workbook_path


def _compute_digest(content: bytes) -> str:
    return hash_bytes(content)[:_DIGEST_LENGTH]


def _delete_unedited_workbooks(directory: Path, oldest_kept_date: date) -> None:
    for path in directory.iterdir():
        match = _WORKBOOK_NAME.fullmatch(path.name)
        if not match or match["date"] >= oldest_kept_date.isoformat() or _is_open(path):
            continue
        try:
            if _compute_digest(path.read_bytes()) == match["digest"]:
                path.unlink()
        except OSError as error:
            log_warning(f"{path}: this old worklist cannot be deleted: {error.strerror}")


def _is_open(path: Path) -> bool:
    """Return whether the lock file of Excel or LibreOffice exists."""
    lock_names = (f"~${path.name}", f".~lock.{path.name}#")
    return any(path.with_name(name).exists() for name in lock_names)
