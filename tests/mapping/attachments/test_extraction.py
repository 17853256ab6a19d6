import base64

import pytest

from gastrorisk_mapping.attachments import (
    AttachmentError,
    decode_markup,
    extract_html_text,
    extract_text,
)
from tests.support.attachments import PDF, extract_findings, make_page, make_pdf

ULCER, POLYPS = {"gastric_ulcer"}, {"gastric_polyps"}


def make_rtf(body, header=r"\ansi"):
    return rf"{{\rtf1{header}{{\fonttbl{{\f0 Calibri;}}}} {body}}}"


def make_cda(body):
    return (
        f'<ClinicalDocument xmlns="urn:hl7-org:v3"><component>{body}</component></ClinicalDocument>'
    )


def make_cda_section(narrative):
    section = f"<section><title>Findings</title><text>{narrative}</text></section>"
    return make_cda(f"<structuredBody><component>{section}</component></structuredBody>")


@pytest.mark.parametrize(
    ("encoding", "content_type"),
    [
        ("utf-8", "text/plain"),
        ("utf-16", 'TEXT/PLAIN; Charset="UTF-16"'),
        ("big5", "text/plain;charset=big5"),
        ("gbk", "text/plain; charset=gb2312"),
        ("gbk", "text/html; charset=GBK"),
    ],
)
def test_extract_text_decodes_declared_charset(encoding, content_type):
    assert extract_text("胃潰瘍".encode(encoding), content_type) == "胃潰瘍"


def test_extract_text_decodes_charset_of_html_meta_tag():
    assert extract_text('<meta charset="gbk"><p>胃溃疡'.encode("gbk"), "text/html") == "胃溃疡"


@pytest.mark.parametrize(
    ("html", "expected_terms"),
    [
        ("<p>No ulcer</p><p>polyp in the fundus</p>", {"gastric_polyps"}),
        ("<p>No\n  <b>Ulcer</b> or\n Pol<i>yp</i></p>", set()),
        ("<div>No ulcer\nPolyps</div>", {"gastric_polyps"}),
        ("<ul><li>no ulcer</li><li>polyps</li></ul>", {"gastric_polyps"}),
        ("<h2>Duodenum</h2><p>Ulcer.</p><h2>Stomach</h2><p>Polyp.</p>", {"gastric_polyps"}),
        ("<table><tr><td><p>Ulcer:<td><p>No<tr><th>Polyp<td>Yes</table>", {"gastric_polyps"}),
        ("<table><tr><th>Ulcer<th>Polyp<tr><td>No<td>Yes</table>", {"gastric_polyps"}),
        ("<table><tr><th>Site<th>Finding<tr><td>Duodenum<td>Ulcer</table>", set()),
        (
            "<table><tr><th><th>Body<th>Antrum"
            "<tr><td>Ulcer<td>no<td>yes<tr><td>Polyp<td>no<td>no</table>",
            {"gastric_ulcer"},
        ),
        ("<input type=checkbox>Ulcer <input type=checkbox checked>Polyp", {"gastric_polyps"}),
        ("<title>Ulcer</title><script>ulcer</script><!-- ulcer --><del>Ulcer</del>", set()),
        ("<p>Diagnosis: <input value='antral ulcer'><input type=hidden value=polyp>", ULCER),
        ("<select><option>Ulcer<option selected>Gastric polyp</select>", POLYPS),
        ("<p>Notes <textarea>No ulcer\nPolyp in the body</textarea>", POLYPS),
        ("<p>Normal fundus.<img src=a.png alt='Antral ulcer'>", ULCER),
        ("<p><i style='TEXT-DECORATION: line-through'>No</i> antral ulcer", ULCER),
        ("<p>Normal fundus.</p><script src='a.js'/><p>Antral ulcer</p>", ULCER),
        ("<p>Normal fundus.</p></body></html><p>Antral ulcer", ULCER),
        ("<p>Normal fundus. <![CDATA[Antral ulcer]]></p>", ULCER),
        ("<table>Antral ulcer<tr><td>Polyp<td>No</table>", ULCER),
        (
            "<table><tr><th>Region<th>Polyp<th>Ulcer<tr><td>Fundus<td>No<td>No"
            "<tr><td>Antrum<td>No<td>Yes<tr><td>Duodenum<td>Yes<td>No</table>",
            ULCER,
        ),
        (
            "<table><tr><th>Ulcer<th>Polyp<th>Erosion<tr><td>No<td>No<td>No<tr><td>Yes<td>No<td>No",
            ULCER,
        ),
        ("&#32963;&#28291;&#30113;", {"gastric_ulcer"}),
    ],
)
def test_extract_html_text_preserves_rendered_structure(html, expected_terms):
    assert extract_findings(extract_html_text(html)) == expected_terms


def test_extract_text_returns_text_layer_of_pdf_with_endoscopy_images():
    data = make_pdf(
        make_page("No gastric ulcer", "Polyp in the fundus"), make_page(image_shape=(700, 700))
    )
    assert extract_findings(extract_text(data, PDF)) == {"gastric_polyps"}


@pytest.mark.parametrize(
    ("make_data", "content_type", "expected_message"),
    [
        (lambda: b"secret", "image/png", "scan or picture"),
        (lambda: b"secret", "application/msword", "type other than"),
        (lambda: b"secret\0\0", "", "damaged"),
        (lambda: b"<secret>", "application/xml", "damaged"),
        (lambda: b"<secret/>", "application/xml", "type other than"),
        (lambda: b"secret +2AA-", "text/plain; charset=utf-7", "damaged"),
        (lambda: b"<b>" * 5000 + b"<p>secret" * 5000, "text/html", "damaged"),
        (lambda: b"secret", "text/plain; charset=secret", "unknown charset"),
        (lambda: "secret 胃溃疡".encode("gbk"), "text/plain", "mapping.charset"),
        (lambda: b"%PDF-1.7 secret", PDF, "damaged"),
        (lambda: make_pdf(make_page("secret"), password="x"), PDF, "password"),
        (lambda: make_pdf(make_page(image_shape=(50, 50))), PDF, "is a scan"),
        (
            lambda: make_pdf(make_page("secret"), make_page("Page 2", image_shape=(900, 640))),
            PDF,
            "scanned page",
        ),
        (lambda: make_pdf(*[make_page("secret")] * 101), PDF, "more than 100 pages"),
        (lambda: b" " * 20_000_001, PDF, "larger than 20 MB"),
        (lambda: b"a" * 1_000_001, "text/plain", "more than 1,000,000 characters"),
        (lambda: b"<div>" * 20_001, "text/html", "more than 20,000 tags"),
    ],
)
def test_extract_text_raises_without_disclosing_content(
    make_data, content_type, expected_message, caplog
):
    with pytest.raises(AttachmentError, match=expected_message) as exception_info:
        extract_text(make_data(), content_type)
    assert "secret" not in str(exception_info.value) + caplog.text


def test_extract_text_uses_default_charset_only_without_declaration():
    assert extract_text("胃溃疡".encode("gbk"), "text/plain", "gbk") == "胃溃疡"
    assert extract_text("胃溃疡".encode(), "text/plain; charset=utf-8", "gbk") == "胃溃疡"


@pytest.mark.parametrize("content_type", ["", "ASCII Text", "application/octet-stream"])
def test_extract_text_reads_unlabelled_text(content_type):
    assert extract_text(b"Antral ulcer", content_type) == "Antral ulcer"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No polyp~Ulcer^Normal", "No polyp\nUlcer\nNormal"),
        ("No polyp~7 mm ulcer", "No polyp\n7 mm ulcer"),
        ("3~5 mm, ~4 mm, 0.3cm~0.5cm, 约~2mm, 10^9", "3~5 mm, ~4 mm, 0.3cm~0.5cm, 约~2mm, 10^9"),
        (r"No polyp\.br\Ulcer \T\ \H\scar\N\\X0A\Normal", "No polyp\nUlcer & scar\nNormal"),
        (r"No polyp\nUlcer\\nNormal", "No polyp\nUlcer\nNormal"),
        ("No&nbsp;ulcer &amp; polyp <5 mm, R&notes", "No\xa0ulcer & polyp <5 mm, R&notes"),
        ("<b>No</b> polyp\nUlcer<br>Normal", "No polyp\nUlcer\nNormal"),
    ],
)
def test_decode_markup_returns_displayed_text(text, expected):
    assert decode_markup(text) == expected


@pytest.mark.parametrize("content_type", ["text/rtf", "text/plain", "application/msword"])
@pytest.mark.parametrize(
    ("rtf", "expected_terms"),
    [
        (make_rtf(r"No polyp\par Antral ulcer"), ULCER),
        (make_rtf(r"Ulcer\cell No\cell\row Polyp\cell Yes\cell\row"), POLYPS),
        (make_rtf(r"Normal fundus.{\footer Antral ulcer}"), ULCER),
        (make_rtf(r"\'ce\'b8\'c0\'a3\'d1\'f1", r"\ansi\ansicpg936"), ULCER),
    ],
)
def test_extract_text_reads_rtf(rtf, expected_terms, content_type):
    assert extract_findings(extract_text(rtf.encode(), content_type)) == expected_terms


@pytest.mark.parametrize(
    "document",
    [
        make_cda_section("<list><item>No polyp</item><item>Antral ulcer</item></list>"),
        make_cda_section("<content revised='delete'>No</content> antral ulcer"),
        make_cda("<nonXMLBody><text>Antral ulcer</text></nonXMLBody>"),
        make_cda(
            "<nonXMLBody><text mediaType='text/rtf' representation='B64'>"
            f"{base64.b64encode(make_rtf('Antral ulcer').encode()).decode()}</text></nonXMLBody>"
        ),
    ],
)
def test_extract_text_reads_cda(document):
    assert extract_findings(extract_text(document.encode(), "application/xml")) == ULCER


@pytest.mark.parametrize(
    ("content", "content_type"),
    [
        ("<p>Antral ulcer<iframe src=a.pdf></iframe>", "text/html"),
        ("<p>Antral ulcer<img src=a.png width=800 height=1100>", "text/html"),
        ("<p><span hidden>No</span> antral ulcer", "text/html"),
        (
            "<style>p .x{text-decoration:line-through}</style><p><i class=x>No</i> ulcer",
            "text/html",
        ),
        (make_rtf(r"Antral ulcer. {\strike No} erosion"), "text/rtf"),
        (make_rtf(r"Antral ulcer{\pict\picwgoal11000\pichgoal15000 00}"), "text/rtf"),
        (make_rtf("Antral ulcer and")[:-1], "text/rtf"),
    ],
)
def test_extract_text_reports_unread_content_and_keeps_lesion(content, content_type):
    with pytest.raises(AttachmentError) as exception_info:
        extract_text(content.encode(), content_type)
    assert extract_findings(exception_info.value.readable_text) == ULCER


def test_extract_html_text_reads_tag_with_many_attributes():
    attributes = " ".join(f"a{index}=1" for index in range(300_000))
    assert extract_html_text(f"<p {attributes}>Antral ulcer") == "Antral ulcer"
