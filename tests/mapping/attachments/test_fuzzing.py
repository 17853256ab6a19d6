"""Any input yields text that polars accepts, or an `AttachmentError`."""

import random

import polars as pl
import pytest

from gastrorisk_mapping.attachments import AttachmentError, extract_text
from tests.support.attachments import PDF, make_page, make_pdf

HTML_TOKENS = (
    "<p> </p> <table> </table> <tr> </tr> <td> </td> <th> <thead> <li> <dd> <select> <option> "
    "<textarea> <input <img <style> </style> <script/> <![CDATA[ <![ <!-- <? > / = ' { } "
    "hidden width=9 style=line-through &#xD800; &#0; &# 9 ; ulcer 胃 \x00"
)
RTF_TOKENS = (
    r"{ } \par \cell \* \' \'ff \'zz \u-10240? \u \u99999999 \uc \uc9 \ansicpg \ansicpg1 \f \deff "
    r"\fonttbl \fcharset134; \pict \bin9 \field \footer \ 9 - ulcer"
)
HL7_TOKENS = r"\ \X \XFF\ \X00\ \.br\ \E\ \n ~ ^ &# &#55296; ; <b> 9 ulcer"
CDA_TOKENS = "<section> </section> <text> </text> <title/> <table/> <td/> <nonXMLBody/> ulcer"


def extract_readable_text(data, content_type):
    try:
        return extract_text(data, content_type)
    except AttachmentError as error:
        return error.readable_text


@pytest.mark.parametrize(
    ("template", "tokens", "content_type"),
    [
        ("%s", HTML_TOKENS, "text/html"),
        (r"{\rtf1%s}", RTF_TOKENS, "text/rtf"),
        ("%s", HL7_TOKENS, "text/plain"),
        ("<ClinicalDocument>%s</ClinicalDocument>", CDA_TOKENS, "application/xml"),
    ],
    ids=["html", "rtf", "hl7", "cda"],
)
def test_extract_text_accepts_random_markup(template, tokens, content_type):
    generator, choices = random.Random(0), [*tokens.split(" "), " "]
    documents = (
        template % "".join(generator.choices(choices, k=generator.randint(1, 25)))
        for _ in range(3000)
    )
    texts = [extract_readable_text(document.encode(), content_type) for document in documents]
    assert pl.Series(texts).to_list() == texts
    assert any("ulcer" in text for text in texts)


def test_extract_text_accepts_corrupted_pdf():
    generator = random.Random(0)
    original = make_pdf(make_page("Antral ulcer", image_shape=(20, 20)))
    texts = []
    for _ in range(60):
        data = bytearray(original)
        for index in generator.sample(range(len(data)), 4):
            data[index] = generator.randrange(256)
        texts.append(extract_readable_text(bytes(data), PDF))
    assert pl.Series(texts).to_list() == texts
    assert any("ulcer" in text for text in texts)
