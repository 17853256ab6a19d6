import io

import pypdf
import pytest
from pypdf.annotations import FreeText
from pypdf.generic import DictionaryObject, NameObject, TextStringObject

from gastrorisk_mapping.attachments import AttachmentError, extract_text, pdf_graphics
from gastrorisk_mapping.exclusion_reasons import ExclusionReason
from tests.support.attachments import PDF, extract_findings, make_page, make_pdf

FOOTER = "Printed from the electronic record of the endoscopy unit, and confidential. " * 2


def edit_first_page(data, edit_page):
    writer, file = pypdf.PdfWriter(clone_from=io.BytesIO(data)), io.BytesIO()
    edit_page(writer)
    writer.write(file)
    return file.getvalue()


def make_annotated_pdf(annotation):
    data = make_pdf(make_page("Normal fundus."))
    return edit_first_page(data, lambda writer: writer.add_annotation(0, annotation))


def make_annotation(**entries):
    return DictionaryObject(
        {
            NameObject(f"/{key}"): NameObject(value) if value[0] == "/" else TextStringObject(value)
            for key, value in entries.items()
        }
    )


def wrap_page_in_form(writer):
    page = writer.pages[0]
    form = pypdf.generic.DecodedStreamObject()
    form.set_data(page.get_contents().get_data())
    form.update(make_annotation(Subtype="/Form") | {NameObject("/Resources"): page["/Resources"]})
    xobjects = DictionaryObject({NameObject("/Page"): writer._add_object(form)})
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/XObject"): xobjects})
    contents = pypdf.generic.ContentStream(None, writer)
    contents.set_data(b"/Page Do")
    page.replace_contents(contents)


@pytest.mark.parametrize(
    "annotation",
    [
        make_annotation(Subtype="/Widget", FT="/Tx", T="Impression", V="Antral ulcer"),
        FreeText(text="Antral ulcer", rect=(0, 0, 100, 20)),
    ],
)
def test_extract_text_reads_form_fields_and_annotations(annotation):
    assert extract_findings(extract_text(make_annotated_pdf(annotation), PDF)) == {"gastric_ulcer"}


@pytest.mark.parametrize(
    "annotation",
    [make_annotation(Subtype="/Ink"), make_annotation(Subtype="/Widget", FT="/Btn", V="/Off")],
)
def test_extract_text_reports_annotation_without_text(annotation):
    with pytest.raises(AttachmentError) as exception_info:
        extract_text(make_annotated_pdf(annotation), PDF)
    assert exception_info.value.reason is ExclusionReason.ATTACHMENT_PARTLY_READ


@pytest.mark.parametrize(
    "edit_page",
    [
        lambda writer: None,
        lambda writer: writer.pages[0].rotate(90),
        lambda writer: writer.pages[0].add_transformation(pypdf.Transformation().rotate(90)),
        wrap_page_in_form,
    ],
    ids=["upright", "rotated page", "rotated content", "nested"],
)
@pytest.mark.parametrize("image_shape", [(900, 640), (800, 1200)])
def test_extract_text_reports_scanned_page_and_keeps_lesion(edit_page, image_shape):
    data = make_pdf(make_page(FOOTER, image_shape=image_shape), make_page("Antral ulcer"))
    with pytest.raises(AttachmentError) as exception_info:
        extract_text(edit_first_page(data, edit_page), PDF)
    assert exception_info.value.reason is ExclusionReason.PDF_SCANNED_PAGE
    assert extract_findings(exception_info.value.readable_text) == {"gastric_ulcer"}


def test_extract_text_rejects_oversized_content_streams(monkeypatch):
    monkeypatch.setattr(pdf_graphics, "MAX_CONTENT_STREAM_BYTES", 50)
    with pytest.raises(AttachmentError, match="too much drawing") as exception_info:
        extract_text(make_pdf(make_page("Normal stomach")), PDF)
    assert exception_info.value.reason is ExclusionReason.PDF_CONTENT_TOO_LARGE
