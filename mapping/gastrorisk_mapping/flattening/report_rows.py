"""Converts the resource types that can store an exam: reports, documents and procedures."""

import msgspec

from gastrorisk_mapping.enums import EXAM_ROLES, ChildField, RecordStatus, ResourceRole
from gastrorisk_mapping.fhir import resources as fhir
from gastrorisk_mapping.fhir.concepts import Concept
from gastrorisk_mapping.fhir.references import ReferenceResolver
from gastrorisk_mapping.fhir.resources import MISSING
from gastrorisk_mapping.flattening.child_rows import (
    ChildRowBuilder,
    build_narrative,
    build_notes,
    build_text,
)
from gastrorisk_mapping.flattening.concept_pool import ConceptPool
from gastrorisk_mapping.flattening.event_rows import build_event_row, get_period_time, parse_status
from gastrorisk_mapping.flattening.rows import ChildRow, ConceptIndex, ResourceRow
from gastrorisk_mapping.terminology import patterns
from gastrorisk_mapping.terminology.code_lookup import CodeLookup
from gastrorisk_mapping.terminology.code_systems import normalize_text
from gastrorisk_mapping.terminology.report_types import classify_report, may_be_exam


class _Classification(msgspec.Struct, frozen=True):
    role: ResourceRole | None
    is_possible_exam: bool


class ReportRowBuilder:
    def __init__(
        self, codes: CodeLookup, concepts: ConceptPool, resolver: ReferenceResolver
    ) -> None:
        self._codes = codes
        self._concepts = concepts
        self._resolver = resolver
        self._children = ChildRowBuilder(concepts, resolver)
        self._classification_cache: dict[object, _Classification] = {}

    def build_report_row(self, report: fhir.DiagnosticReport) -> ResourceRow:
        time = report.effective_date_time or get_period_time(report.effective_period, report.issued)
        row = build_event_row(self._resolver, report, parse_status(report.status), time)
        self._set_role(row, report.code, report.category)
        build = self._children
        children = row.children = build.build_codes(
            ChildField.CONCLUSION_CODE, report.conclusion_code
        )
        children += build_text(ChildField.CONCLUSION, report.conclusion)
        children += build_notes(report.note)
        for media in report.media or ():
            children += build_text(ChildField.NOTE, media.comment)
        children += build_narrative(report.text, includes_generated=row.role is not None)
        children += build.build_attachments(ChildField.PRESENTED_FORM, report.presented_form)
        children += build.build_extension_content(
            report.extension, includes_descriptions=row.role is not None
        )
        if row.role:
            children += build.build_links(ChildField.RESULT, report.result)
            children += build.build_order_links(report.based_on)
            if report.conclusion is None and report.conclusion_extension is not MISSING:
                unknown = self._concepts.unknown_index
                children.append(ChildRow(field=ChildField.CONCLUSION, code=unknown))
        elif report.result:
            # Most reports are laboratory panels. This avoids a child row for each of their results.
            targets = (
                self._resolver.resolve_reference(result, "Observation") for result in report.result
            )
            row.deferred_results = "\n".join(target or "" for target in targets)
        if row.role is ResourceRole.PATHOLOGY:
            specimen_names = [specimen.display for specimen in report.specimen or ()]
            titles = [attachment.title for attachment in report.presented_form or ()]
            row.body_site = self._get_specimen_site(specimen_names, titles)
        return row

    def build_document_row(self, document: fhir.DocumentReference) -> ResourceRow:
        context = document.context or fhir.DocumentContext()
        attachments = [entry.attachment for entry in document.content or () if entry.attachment]
        creation_time = next(filter(None, (entry.creation for entry in attachments)), None)
        resolve_reference = self._resolver.resolve_reference
        row = ResourceRow(
            patient=resolve_reference(document.subject, "Patient"),
            encounter=resolve_reference(next(iter(context.encounter or ()), None), "Encounter"),
            status=_parse_document_status(document),
            is_superseded=normalize_text(document.status or "") == "superseded",
            time=get_period_time(context.period, creation_time or document.date),
        )
        self._set_role(row, document.type, document.category)
        titles = [document.description, *(attachment.title for attachment in attachments)]
        build = self._children
        row.children = [
            *build.build_attachments(ChildField.PRESENTED_FORM, attachments),
            *build_text(ChildField.DESCRIPTION, document.description),
            *build_narrative(document.text, includes_generated=False),
            *build.build_extension_content(document.extension),
        ]
        names = [*self._concepts.get_concept(row.code).display_texts, *filter(None, titles)]
        if any(map(patterns.ADMINISTRATIVE_DOCUMENT.search, names)):
            if not self._codes.is_mapped(self._concepts.get_concept(row.code)):
                row.role = None
            return row
        if row.role in (None, ResourceRole.CAPSULE):
            row.role = self._classify_subject(row.code, context.event, titles) or row.role
        if row.role is ResourceRole.PATHOLOGY:
            row.body_site = self._get_specimen_site([], titles)
        replaced_documents = [relation.target for relation in document.relates_to or ()]
        row.children += build.build_related_links([*replaced_documents, *(context.related or ())])
        row.children += build.build_order_links(context.related)
        return row

    def build_procedure_row(self, procedure: fhir.Procedure) -> ResourceRow:
        time = procedure.performed_date_time or get_period_time(procedure.performed_period)
        row = build_event_row(self._resolver, procedure, parse_status(procedure.status), time)
        self._set_role(row, procedure.code, None)
        if procedure.body_site:
            row.body_site = self._concepts.merge_concepts(procedure.body_site)
        build = self._children
        content = build_notes(procedure.note)
        if procedure.outcome is not MISSING:
            content += build.build_codes(ChildField.OUTCOME, [procedure.outcome], row.body_site)
        content += build.build_extension_content(procedure.extension, includes_descriptions=False)
        has_report = bool(content or procedure.report)
        row.is_possible_exam = row.is_possible_exam and has_report
        if row.role in EXAM_ROLES and has_report:
            content += build.build_links(ChildField.REPORT, procedure.report, "DiagnosticReport")
            content += build.build_order_links(procedure.based_on)
            content += build_narrative(procedure.text, includes_generated=False)
            if procedure.status == "stopped":  # an exam that ended early may have found a lesion
                row.status = RecordStatus.UNKNOWN
        elif row.role is not ResourceRole.GASTROSCOPY:
            row.role = None
        reasons = build.build_reasons(
            procedure.reason_code, procedure.reason_reference, row.body_site
        )
        row.children = reasons + content
        return row

    def _set_role(
        self, row: ResourceRow, raw_code: msgspec.Raw, raw_categories: list[msgspec.Raw] | None
    ) -> None:
        """Set the `code`, `role` and `is_possible_exam` of `row`."""
        row.code = self._concepts[bytes(raw_code)]
        cache_key = (row.code, *map(bytes, raw_categories)) if raw_categories else row.code
        if cache_key not in self._classification_cache:
            code = self._concepts.get_concept(row.code)
            categories = self._get_concepts(raw_categories)
            self._classification_cache[cache_key] = _Classification(
                classify_report(self._codes, code, categories),
                may_be_exam(self._codes, code, categories),
            )
        classification = self._classification_cache[cache_key]
        row.role, row.is_possible_exam = classification.role, classification.is_possible_exam

    def _classify_subject(
        self,
        type_index: ConceptIndex | None,
        raw_events: list[msgspec.Raw] | None,
        titles: list[str | None],
    ) -> ResourceRole | None:
        """Return the exam role that the events or titles give to a document of a generic type."""
        names = [
            *self._get_concepts(raw_events),
            *(Concept(text=title) for title in titles if title),
        ]
        roles = {classify_report(self._codes, name) for name in names}
        role = next((role for role in EXAM_ROLES if role in roles), None)
        if role is None:
            return None
        document_type = self._concepts.get_concept(type_index)
        is_capsule = classify_report(self._codes, document_type) is ResourceRole.CAPSULE
        return role if is_capsule or not self._codes.lookup_targets(document_type) else None

    def _get_concepts(self, raw_concepts: list[msgspec.Raw] | None) -> list[Concept]:
        return [
            self._concepts.get_concept(self._concepts[bytes(raw)]) for raw in raw_concepts or ()
        ]

    def _get_specimen_site(
        self, specimen_names: list[str | None], titles: list[str | None]
    ) -> ConceptIndex | None:
        gastric_titles = [title for title in titles if title and self._codes.is_gastric_site(title)]
        return self._concepts.merge_concepts(texts=[*specimen_names, *gastric_titles])


def _parse_document_status(document: fhir.DocumentReference) -> RecordStatus:
    """Return the status of the document itself, unless the reference to it is void."""
    status = parse_status(document.status)
    if status is RecordStatus.INVALID or document.doc_status is None:
        return status
    return parse_status(document.doc_status)
