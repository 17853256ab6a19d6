"""Rows before they become columns. `schema` documents the column that each attribute fills."""

from msgspec import Struct

from gastrorisk_mapping.enums import ChildField, RecordStatus, ResourceRole

# An index into a batch's `ConceptPool`.
type ConceptIndex = int


class Item(Struct, kw_only=True, gc=False):
    code: ConceptIndex | None = None
    value: ConceptIndex | None = None
    text: str | None = None
    number: float | None = None
    comparator: str | None = None
    unit: str | None = None
    has_conflicting_interpretation: bool = False
    body_site: ConceptIndex | None = None


class ChildRow(Item, kw_only=True):
    field: ChildField
    target: str | None = None
    attachment_data: str | None = None
    content_type: str | None = None
    attachment_version: str | None = None
    note_time: str | None = None
    family_heading: ConceptIndex | None = None


class ResourceRow(Item, kw_only=True):
    patient: str | None = None
    encounter: str | None = None
    status: RecordStatus | None = None
    time: str | None = None
    role: ResourceRole | None = None
    children: list[ChildRow] | None = None
    abatement_time: str | None = None
    gender: str | None = None
    birth_date: str | None = None
    name_json: bytes | None = None
    is_deceased: bool | None = None
    death_time: str | None = None
    is_superseded: bool | None = None
    is_possible_exam: bool | None = None
    deferred_results: str | None = None
    attachment_data: str | None = None
    content_type: str | None = None
    # The flattener sets these, which are the same for every resource type.
    resource: str | None = None
    contained_id: str | None = None
    resource_type: str | None = None
    is_deletion: bool = False
    last_updated: str | None = None
    version_id: str | None = None
    identifier_json: bytes | None = None
    has_modifier_extension: bool | None = None
    has_invalid_value: bool | None = None
