"""Interns the concepts of a batch, so that a row stores an index and each is decoded once."""

from collections.abc import Iterable

import msgspec
import polars as pl

from gastrorisk_mapping.attachments import MAX_TEXT_LENGTH
from gastrorisk_mapping.fhir.concepts import Coding, Concept, build_level_concept
from gastrorisk_mapping.fhir.extensions import find_original_texts
from gastrorisk_mapping.flattening.data_issues import InvalidResourceError
from gastrorisk_mapping.flattening.rows import ConceptIndex
from gastrorisk_mapping.terminology.terms import UNKNOWN_LEVEL

_CONCEPT_DECODER = msgspec.json.Decoder(Concept | None, strict=False)
_NULL_FLAVOR_SYSTEM_SUFFIXES = ("NullFlavor", "/data-absent-reason", ":2.16.840.1.113883.5.1008")


class ConceptPool(dict[bytes, ConceptIndex | None]):
    """Maps a concept's JSON to its index, and a missing or null element to None."""

    def __init__(self) -> None:
        self._concepts: list[Concept] = []
        self._indices_by_concept: dict[Concept, ConceptIndex] = {}
        self._indices_by_coding: dict[Coding, ConceptIndex] = {}
        self[b""] = None
        self.unknown_index = self.add_concept(build_level_concept(UNKNOWN_LEVEL))

    def __missing__(self, concept_json: bytes) -> ConceptIndex | None:
        validate_length(concept_json)
        concept = _CONCEPT_DECODER.decode(concept_json)
        if concept is not None and b'"extension"' in concept_json:
            concept = _apply_original_texts(concept, find_original_texts(concept_json))
        index = self[concept_json] = None if concept is None else self.add_concept(concept)
        return index

    def add_concept(self, concept: Concept) -> ConceptIndex:
        """Return a new index for `concept`, even if an equal concept is in the pool."""
        self._concepts.append(concept)
        return len(self._concepts) - 1

    def intern_coding(self, coding: Coding) -> ConceptIndex:
        if coding not in self._indices_by_coding:
            self._indices_by_coding[coding] = self.add_concept(Concept((coding,)))
        return self._indices_by_coding[coding]

    def merge_concepts(
        self, raw_concepts: Iterable[msgspec.Raw] = (), texts: Iterable[str | None] = ()
    ) -> ConceptIndex | None:
        """Return one concept with all codings and all texts, or None if there are none."""
        concepts = [self.get_concept(self[bytes(raw)]) for raw in raw_concepts]
        all_texts = (*(text for concept in concepts for text in concept.display_texts[:1]), *texts)
        codings = tuple(coding for concept in concepts for coding in concept.codings)
        merged = Concept(codings or None, " and ".join(filter(None, all_texts)) or None)
        if merged not in self._indices_by_concept and (merged.coding or merged.text):
            self._indices_by_concept[merged] = self.add_concept(merged)
        return self._indices_by_concept.get(merged)

    def get_concept(self, index: ConceptIndex | None) -> Concept:
        return Concept() if index is None else self._concepts[index]

    def to_series(self) -> pl.Series:
        """Return the canonical JSON of each concept, in index order."""
        return pl.Series([concept.to_json() for concept in self._concepts], dtype=pl.String)


def _apply_original_texts(concept: Concept, original_texts: list[str]) -> Concept:
    """Return `concept` with `original_texts` in its text, instead of its null flavors."""
    if not original_texts:
        return concept
    codings = tuple(
        coding
        for coding in concept.codings
        if not (coding.system or "").endswith(_NULL_FLAVOR_SYSTEM_SUFFIXES)
    )
    texts = dict.fromkeys(filter(None, (concept.text, *original_texts)))
    return Concept(codings or None, "; ".join(texts))


def validate_length(content: str | bytes) -> None:
    if len(content) > MAX_TEXT_LENGTH:
        raise InvalidResourceError(
            f"a value is longer than the limit of {MAX_TEXT_LENGTH:,} characters"
        )
