import shutil

from gastrorisk.demo.dataset import generate_resources
from gastrorisk.demo.ndjson_writer import write_ndjson_files

HTML_FILE_STEM = "<img src=x onerror=document.title=1>"


def test_report_is_self_contained_responsive_and_free_of_patient_identifiers(
    run_replay, dataset_directory, tmp_path, browser
):
    source_directory = shutil.copytree(dataset_directory, tmp_path / "source")
    (source_directory / f"{HTML_FILE_STEM}.ndjson").write_text("{")
    (source_directory / "Zhang San.json").write_text('{"resourceType": "Bundle", "entry": [')
    invalid_patient = '{"resourceType": "Patient", "id": "mrn-4711", "birthDate": 5}'
    (source_directory / "late.ndjson").write_text(invalid_patient)
    result = run_replay(source_directory)
    assert not [text for text in ("synthetic-0-", "Zhang", "4711") if text in result.html]

    report_url = (result.output_directory / "report.html").as_uri()
    with browser.new_page() as page:
        requested_urls = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(report_url)
        assert requested_urls == [report_url]
        assert page.locator("h2").first.inner_text() == "Conclusions"
        assert HTML_FILE_STEM in page.inner_text("#unreadable")
        assert page.locator("img").count() == 0
        assert page.locator("#lesion svg").is_visible()
        for width, media in [(1280, "screen"), (360, "screen"), (680, "print")]:
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(media=media)
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_report_for_few_patients_has_no_tables_or_figures(run_replay, tmp_path):
    write_ndjson_files(generate_resources(6), tmp_path / "source")
    result = run_replay(tmp_path / "source")
    assert result.trend.filter(model="lesion")["total"].sum() == 6
    assert "No rate can be given" in result.html
    assert "<td" not in result.html
    assert "<svg" not in result.html
