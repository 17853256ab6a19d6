"""Reads value[x] and its interpretation into the value attributes of an item."""

import math

import msgspec

from gastrorisk_mapping.fhir.concepts import Concept, build_level_concept
from gastrorisk_mapping.fhir.resources import MISSING, ValueElement
from gastrorisk_mapping.flattening.concept_pool import ConceptPool, validate_length
from gastrorisk_mapping.flattening.rows import Item
from gastrorisk_mapping.terminology import patterns
from gastrorisk_mapping.terminology.code_lookup import CodeLookup
from gastrorisk_mapping.terminology.terms import NORMAL_LEVEL, UNKNOWN_LEVEL

_ABNORMAL_LEVEL = "abnormal"
# HL7's observation interpretation codes.
_LEVELS_BY_INTERPRETATION_CODE = {
    **dict.fromkeys(["POS", "DET"], "yes"),
    **dict.fromkeys(["NEG", "ND"], "no"),
    **dict.fromkeys(["A", "AA"], _ABNORMAL_LEVEL),
    **dict.fromkeys(["IND", "E"], UNKNOWN_LEVEL),
    "N": NORMAL_LEVEL,
}
_LEVEL_PATTERNS = {NORMAL_LEVEL: patterns.NORMAL, _ABNORMAL_LEVEL: patterns.ABNORMAL}
_NON_NEGATIVE_LEVELS = ("yes", _ABNORMAL_LEVEL, UNKNOWN_LEVEL)
_LEVELS_BY_PRIORITY = (*_NON_NEGATIVE_LEVELS, "no", NORMAL_LEVEL)


class ValueReader:
    def __init__(self, codes: CodeLookup, concepts: ConceptPool) -> None:
        self._codes = codes
        self._concepts = concepts
        self._levels_by_interpretation: dict[bytes, set[str | None]] = {}
        self._yes_index = concepts.add_concept(build_level_concept("yes"))
        self._no_index = concepts.add_concept(build_level_concept("no"))
        self._unknown_index = concepts.unknown_index

    def set_value(self, item: Item, element: ValueElement) -> None:
        """Copy the value of `element` to `item`.

        `item` is unchanged if there is no value, no interpretation and no reason for the absence.
        """
        quantity = element.value_quantity
        if quantity is not None:
            unit = quantity.code or quantity.unit
            number = quantity.value
            if number is None or (not number and (quantity.comparator or unit) == ">"):
                item.value = self._unknown_index
            elif quantity.comparator:
                item.number, item.comparator = number, quantity.comparator
            else:
                item.number, item.unit = number, unit
        elif element.value_boolean is not None:
            item.value = self._yes_index if element.value_boolean else self._no_index
        elif element.value_coding is not None:
            item.value = self._concepts.intern_coding(element.value_coding)
        elif (index := self._concepts[bytes(element.value_codeable_concept)]) is not None:
            item.value = index
        elif element.value_string is not None:
            validate_length(element.value_string)
            item.text = element.value_string
        elif element.value_integer is not None:
            item.text, item.number = str(element.value_integer), float(element.value_integer)
        elif element.value_decimal is not None:
            item.number = element.value_decimal
        else:
            self._set_unusable_value(item, element)
        if element.interpretation or element.data_absent_reason is not MISSING:
            self._apply_interpretation(item, element)

    def _set_unusable_value(self, item: Item, element: ValueElement) -> None:
        if _is_any_present(
            element.value_range,
            element.value_ratio,
            element.value_sampled_data,
            element.value_time,
            element.value_date,
            element.value_date_time,
            element.value_period,
        ):
            item.number = math.nan
        elif _is_any_present(
            element.data_absent_reason,
            element.value_boolean_extension,
            element.value_string_extension,
        ):
            item.value = self._unknown_index

    def _apply_interpretation(self, item: Item, element: ValueElement) -> None:
        """Let an interpretation decide a measurement or a missing value; else flag a conflict."""
        levels = {
            level
            for interpretation in element.interpretation or ()
            for level in self._get_interpretation_levels(bytes(interpretation))
        }
        level = next((level for level in _LEVELS_BY_PRIORITY if level in levels), None)
        is_empty = item.value is None and item.text is None and item.number is None
        is_unknown = item.value == self._unknown_index
        if level in ("yes", "no") and (item.number or is_empty or is_unknown):
            item.value = self._yes_index if level == "yes" else self._no_index
        elif is_empty:
            item.text = level
        elif not item.number:
            is_declared_absent = not is_unknown and _is_any_present(element.data_absent_reason)
            item.has_conflicting_interpretation = (
                level in _NON_NEGATIVE_LEVELS or is_declared_absent
            )

    def _get_interpretation_levels(self, concept_json: bytes) -> set[str | None]:
        if concept_json not in self._levels_by_interpretation:
            concept = self._concepts.get_concept(self._concepts[concept_json])
            self._levels_by_interpretation[concept_json] = self._parse_interpretation(concept)
        return self._levels_by_interpretation[concept_json]

    def _parse_interpretation(self, concept: Concept) -> set[str | None]:
        levels: set[str | None] = {
            _LEVELS_BY_INTERPRETATION_CODE[coding.code]
            for coding in concept.codings
            if coding.code in _LEVELS_BY_INTERPRETATION_CODE
        }
        if not levels:
            text = " ".join(concept.display_texts)
            levels = {level for level, pattern in _LEVEL_PATTERNS.items() if pattern.search(text)}
        return levels or {self._codes.parse_yes_no(Concept(), concept)}


def _is_any_present(*elements: msgspec.Raw) -> bool:
    return any(bytes(element) not in (b"", b"null") for element in elements)
