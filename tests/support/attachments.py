"""Builders of attachments, and the findings in an extracted text."""

import io

import numpy as np
import polars as pl
import pypdf
from matplotlib.figure import Figure

from gastrorisk_mapping.nlp import AFFIRMED_STATUSES, PhraseLexicon, extract_assertions
from gastrorisk_models.schema import SIGNIFICANT_LESIONS

PDF = "application/pdf"


def make_page(*lines, image_shape=None):
    figure = Figure()
    for index, line in enumerate(lines):
        figure.text(0.1, 0.9 - index / 10, line)
    if image_shape:
        figure.figimage(np.zeros(image_shape))
    file = io.BytesIO()
    figure.savefig(file, format="pdf", dpi=200)
    return file


def make_pdf(*pages, password=None):
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for page in pages:
        writer.append(page)
    if password:
        writer.encrypt(password)
    writer.write(file)
    return file.getvalue()


def extract_findings(text):
    assertions = extract_assertions(pl.Series([text]), PhraseLexicon.load())
    return set(assertions.filter(pl.col("state").is_in(AFFIRMED_STATUSES))["term"]) & {
        lesion.name for lesion in SIGNIFICANT_LESIONS
    }
