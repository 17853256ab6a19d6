"""Renders the content of reports as text for a person, and as a hash for a review."""

import hashlib

import msgspec
import polars as pl

from gastrorisk_mapping.assertions.free_text import read_plain_text
from gastrorisk_mapping.assertions.report_content import ReportContent
from gastrorisk_mapping.enums import ChildField
from gastrorisk_mapping.expressions import has_field
from gastrorisk_mapping.fhir.concepts import parse_concept

_ITEM_COLUMNS = ["body_site", "code", "value", "text", "comparator", "number", "unit"]
_HASH_LENGTH = 32


def list_report_passages(content: ReportContent) -> pl.DataFrame:
    """Return `source` and `text` for each distinct free text and item of each report."""
    distinct_items = content.items.select(_ITEM_COLUMNS).unique()
    lines = pl.Series("line", [_format_item(*row) for row in distinct_items.iter_rows()], pl.String)
    items = content.items.join(
        distinct_items.with_columns(lines), _ITEM_COLUMNS, nulls_equal=True, maintain_order="left"
    )
    passages = [
        items.sort("reference", maintain_order=True).select("source", text="line"),
        content.free_texts.sort("resource", maintain_order=True).select("source", "text"),
    ]
    is_blank = pl.col("text").str.strip_chars() == ""
    return pl.concat(passages).filter(~is_blank).unique(maintain_order=True)


def compute_content_hashes(content: ReportContent) -> pl.DataFrame:
    """Return `source` and `content_hash`, from the items and undecoded texts of each report.

    The hash covers all that a review replaces. `content.free_texts` needs `is_significant`: a
    generated narrative is hashed only if it has that flag, or is the whole report.
    """
    item_json = pl.struct(
        pl.col("field", *_ITEM_COLUMNS, "has_conflicting_interpretation").cast(pl.String)
    ).struct.json_encode()
    # A server may rewrap base64, and generate a narrative each time that it returns a resource.
    is_base64 = has_field(ChildField.PRESENTED_FORM, ChildField.ATTACHMENT)
    raw_text = pl.col("content")
    part = pl.coalesce(
        pl.when(is_base64).then(raw_text.str.replace_all(r"\s", "")).otherwise(raw_text),
        pl.concat_str("field", "target", "attachment_version", separator=" ", ignore_nulls=True),
    )
    texts = content.free_texts.select(
        "source",
        part=part,
        is_generated=has_field(ChildField.GENERATED_NARRATIVE) & ~pl.col("is_significant"),
    )
    parts = pl.concat([content.items.select("source", part=item_json, is_generated=False), texts])
    is_generated = pl.col("is_generated")
    parts = parts.filter(~is_generated | is_generated.all().over("source"))
    groups = content.sources.join(
        parts.group_by("source").agg(pl.col("part").sort()), on="source", how="left"
    )
    hashes = [
        hashlib.sha256(msgspec.json.encode(report_parts)).hexdigest()[:_HASH_LENGTH]
        for report_parts in groups["part"].to_list()
    ]
    return groups.select("source", content_hash=pl.Series(hashes, dtype=pl.String))


def format_concept(concept_json: str | None) -> str:
    """Return the display texts of a concept, or else its codes."""
    concept = parse_concept(concept_json)
    codes = (coding.code for coding in concept.codings if coding.code)
    return " / ".join(concept.display_texts or codes)


def _format_item(
    body_site: str | None, code: str | None, value: str | None, text: str | None, *quantity: object
) -> str:
    if text is None:
        text = " ".join(
            f"{part:g}" if isinstance(part, float) else str(part)
            for part in quantity
            if part is not None
        )
    parts = (*map(format_concept, (body_site, code, value)), read_plain_text(text).text)
    return ": ".join(filter(None, parts))
