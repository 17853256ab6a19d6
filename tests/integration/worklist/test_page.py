from datetime import UTC, date, datetime, timedelta

import pytest
from pypdf import PdfReader

from gastrorisk.domain.assessment import WorklistState
from gastrorisk.domain.triage import Priority
from gastrorisk.worklist.entries import Worklist, WorklistEntry, group_by_patient
from gastrorisk.worklist.export import write_worklist

TODAY = date(2026, 3, 10)
READ_TIME = datetime(2026, 3, 10, 2, tzinfo=UTC)
MARKUP = '"><img src=x onerror="document.title=1"></script>' + "x" * 200


def make_entry(source, name, priority, state, due_days, evidence=None):
    return WorklistEntry(
        **dict.fromkeys(("mrn", "recommendation", "note", "follow_up_date", "risk")),
        name=name,
        priority=Priority(priority),
        state=WorklistState(state),
        due_date=None if due_days is None else TODAY + timedelta(due_days),
        findings="Finding",
        evidence=evidence,
        date=TODAY,
        patient=f"Patient/{name}",
        source=source,
        model="lesion",
        report_version="v1",
    )


ENTRIES = [
    make_entry("closed", "Fir", "urgent", "done", -30),
    make_entry("undated", MARKUP, "routine", "open", None, MARKUP),
    make_entry("ulcer", "Álder", "soon", "overdue", -5),
    make_entry("repeat", "Yew", "routine", "overdue", -9),
    make_entry("cancer", "Yew", "urgent", "open", 1),
]


@pytest.fixture
def open_page(browser, tmp_path):
    """A function that opens the page, which must log no error and request nothing else."""
    page = browser.new_page()
    errors, urls = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: urls.append(request.url))
    path = tmp_path / "worklist.html"

    def open_worklist(entries=ENTRIES, now=READ_TIME):
        stale_time = READ_TIME + timedelta(hours=36)
        write_worklist(Worklist(TODAY, READ_TIME, stale_time, group_by_patient(entries), []), path)
        page.clock.set_fixed_time(now)
        page.goto(path.as_uri())
        return page

    yield open_worklist
    page.close()
    assert not errors and set(urls) == {path.as_uri()}


def list_visible_sources(page):
    return page.locator("tbody tr:visible .exam small").all_inner_texts()


def test_page_sorts_by_column_and_keeps_patient_together(open_page):
    page = open_page()
    initial_order = ["cancer", "repeat", "ulcer", "undated", "closed"]
    assert list_visible_sources(page) == initial_order
    assert page.locator(".due strong").all_inner_texts() == [
        *("In 1 day", "9 days overdue", "5 days overdue", "No due date", "Done")
    ]
    for header, expected in [
        ("Due", ["closed", "repeat", "cancer", "ulcer", "undated"]),
        ("Due", ["cancer", "repeat", "ulcer", "closed", "undated"]),
        ("Priority", initial_order),
    ]:
        page.locator("th", has_text=header).get_by_role("button").press("Enter")
        assert list_visible_sources(page) == expected


def test_page_filters_and_names_patient_on_first_visible_row(open_page):
    page = open_page()
    page.get_by_role("button", name="1 Urgent").click()
    assert list_visible_sources(page) == ["cancer"]
    page.get_by_role("button", name="2 Overdue").click()
    assert page.locator(".identity strong:visible").all_inner_texts() == ["Yew", "Álder"]
    page.get_by_label("Search").fill("ALDER")
    assert list_visible_sources(page) == ["ulcer"]


def test_printed_page_has_filtered_rows_and_states_filter(open_page, tmp_path):
    page = open_page()
    page.get_by_role("button", name="1 Urgent").click()
    page.pdf(path=tmp_path / "page.pdf", prefer_css_page_size=True)
    (pdf_page,) = PdfReader(tmp_path / "page.pdf").pages
    text = " ".join(pdf_page.extract_text().split())
    assert "Showing 1 of 5: urgent" in text and "Yew" in text and "Page 1 of 1" in text
    assert "Álder" not in text and "Print" not in text


@pytest.mark.parametrize("width", [360, 1280])
def test_page_shows_markup_as_text_without_overflow(open_page, width):
    page = open_page()
    page.set_viewport_size({"width": width, "height": 800})
    assert page.locator("q").inner_text() == MARKUP and page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("entries", [ENTRIES, []])
def test_page_warns_when_opened_after_stale_time(open_page, entries):
    assert open_page(entries).get_by_text("out of date").is_hidden()
    assert open_page(entries, READ_TIME + timedelta(2)).get_by_text("out of date").is_visible()
