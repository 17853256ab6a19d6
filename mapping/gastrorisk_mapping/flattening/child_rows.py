"""Converts the repeating and free-text elements of a resource to `ChildRow`s."""

import re
from collections.abc import Iterable, Sequence

import msgspec

from gastrorisk_mapping.enums import ChildField
from gastrorisk_mapping.fhir import resources as fhir
from gastrorisk_mapping.fhir.extensions import Extension, get_extension_text, iter_extensions
from gastrorisk_mapping.fhir.references import ReferenceResolver
from gastrorisk_mapping.flattening.concept_pool import ConceptPool
from gastrorisk_mapping.flattening.rows import ChildRow, ConceptIndex

# Matched against the last segment of an extension's URL.
_NOTE_EXTENSION_NAME = re.compile(
    r"note|comment|addend|remark|conclusion|impression|finding|recommend", re.IGNORECASE
)
_REPORT_PREFIXES = ("DiagnosticReport/", "DocumentReference/", "Procedure/")


class ChildRowBuilder:
    def __init__(self, concepts: ConceptPool, resolver: ReferenceResolver) -> None:
        self._concepts = concepts
        self._resolver = resolver

    def build_links(
        self,
        field: ChildField,
        references: Iterable[fhir.Reference | None] | None,
        default_type: str = "Observation",
    ) -> list[ChildRow]:
        resolve_reference = self._resolver.resolve_reference
        return [
            ChildRow(field=field, target=resolve_reference(reference, default_type))
            for reference in references or ()
        ]

    def build_order_links(self, references: list[fhir.Reference] | None) -> list[ChildRow]:
        """Return a link for each of `references` that may be a ServiceRequest."""
        links = self.build_links(ChildField.ORDER, references, "ServiceRequest")
        return [
            link
            for link in links
            if link.target and (link.target.startswith("ServiceRequest") or "#" in link.target)
        ]

    def build_related_links(self, references: Iterable[fhir.Reference | None]) -> list[ChildRow]:
        """Return a link for each of `references` that may be another resource of the same exam."""
        links = self.build_links(ChildField.RELATED, references, "DocumentReference")
        return [link for link in links if (link.target or "").startswith(_REPORT_PREFIXES)]

    def build_codes(
        self,
        field: ChildField,
        raw_concepts: Sequence[msgspec.Raw] | None,
        body_site: ConceptIndex | None = None,
    ) -> list[ChildRow]:
        return [
            ChildRow(field=field, code=self._concepts[bytes(raw)], body_site=body_site)
            for raw in raw_concepts or ()
        ]

    def build_reasons(
        self,
        raw_concepts: Sequence[msgspec.Raw] | None,
        references: Iterable[fhir.DisplayReference | None] | None,
        body_site: ConceptIndex | None = None,
    ) -> list[ChildRow]:
        """Return an item for each coded reason, and for each reference with a display text."""
        children = self.build_codes(ChildField.REASON_CODE, raw_concepts, body_site)
        for reference in references or ():
            if reference and reference.display:
                code = self._concepts.merge_concepts(texts=[reference.display])
                children.append(
                    ChildRow(field=ChildField.REASON_CODE, code=code, body_site=body_site)
                )
        return children

    def build_attachments(
        self, field: ChildField, attachments: Iterable[fhir.Attachment] | None
    ) -> list[ChildRow]:
        """Return a row for each attachment, and one for each title."""
        children = []
        for attachment in attachments or ():
            child = ChildRow(field=field, content_type=attachment.content_type)
            if attachment.data:
                child.attachment_data = attachment.data
            elif attachment.url:
                child.attachment_version = f"{attachment.hash} {attachment.size}"
                child.target = self._resolver.resolve_url(attachment.url, "Binary")
                if child.target.startswith("DocumentReference/"):
                    child.field = ChildField.REPORT
            children += [child, *build_text(ChildField.DESCRIPTION, attachment.title)]
        return children

    def build_extension_content(
        self, extensions_json: msgspec.Raw, *, includes_descriptions: bool = True
    ) -> list[ChildRow]:
        """Return the notes and attachments in extensions.

        Args:
            extensions_json: The `extension` element of a resource.
            includes_descriptions: Also return the strings that are not named as a note.
        """
        if extensions_json is fhir.MISSING:
            return []
        return [
            child
            for extension in iter_extensions(extensions_json)
            for child in self._build_extension_value(extension)
            if includes_descriptions or child.field is not ChildField.DESCRIPTION
        ]

    def _build_extension_value(self, extension: Extension) -> list[ChildRow]:
        match extension:
            case {"valueAnnotation": dict(annotation)}:
                return build_notes([msgspec.convert(annotation, fhir.Annotation)])
            case {"valueAttachment": dict(attachment)}:
                attachments = [msgspec.convert(attachment, fhir.Attachment)]
                return self.build_attachments(ChildField.ATTACHMENT, attachments)
        is_note = _NOTE_EXTENSION_NAME.search(extension["url"].rpartition("/")[2])
        field = ChildField.NOTE if is_note else ChildField.DESCRIPTION
        return build_text(field, get_extension_text(extension))


def build_text(field: ChildField, text: str | None) -> list[ChildRow]:
    return [ChildRow(field=field, text=text)] if text else []


def build_notes(notes: list[fhir.Annotation] | None) -> list[ChildRow]:
    return [
        ChildRow(field=ChildField.NOTE, text=note.text, note_time=note.time)
        for note in notes or ()
        if note.text
    ]


def build_narrative(
    narrative: fhir.Narrative | None, *, includes_generated: bool
) -> list[ChildRow]:
    if narrative is None or narrative.status == "empty":
        return []
    if narrative.status != "generated":
        return build_text(ChildField.NARRATIVE, narrative.div)
    return build_text(ChildField.GENERATED_NARRATIVE, narrative.div) if includes_generated else []
