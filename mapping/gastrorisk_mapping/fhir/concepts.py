"""CodeableConcepts. A data set repeats a few thousand, so each is decoded and looked up once."""

from functools import lru_cache

import msgspec

FEATURE_SYSTEM = "urn:gastrorisk:feature"
LEVEL_SYSTEM = "urn:gastrorisk:level"
QUESTIONNAIRE_URL = "urn:gastrorisk:questionnaire"


class Coding(msgspec.Struct, frozen=True, omit_defaults=True):
    system: str | None = None
    code: str | None = None
    display: str | None = None


class Concept(msgspec.Struct, frozen=True, omit_defaults=True):
    coding: tuple[Coding, ...] | None = None
    text: str | None = None

    @property
    def codings(self) -> tuple[Coding, ...]:
        return self.coding or ()

    @property
    def display_texts(self) -> list[str]:
        """`text` and each coding's `display`, stripped, without blanks or duplicates."""
        texts = (self.text, *(coding.display for coding in self.codings))
        return list(dict.fromkeys(text.strip() for text in texts if text and text.strip()))

    def to_json(self) -> str:
        """Return canonical JSON, independent of the whitespace and key order of the source."""
        return msgspec.json.encode(self).decode()


def build_level_concept(level: str) -> Concept:
    return Concept((Coding(LEVEL_SYSTEM, level),))


@lru_cache(maxsize=100_000)
def parse_concept(concept_json: str | None) -> Concept:
    return msgspec.json.decode(concept_json, type=Concept) if concept_json else Concept()


def parse_value(concept_json: str | None, text: str | None) -> Concept:
    """Return an item's value as a concept. A free-text value has `text` and no coding."""
    return parse_concept(concept_json) if concept_json else Concept(text=text)
