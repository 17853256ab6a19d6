"""Converts each supported resource type to a `ResourceRow` with its `ChildRow`s."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from gastrorisk_mapping.enums import ChildField, RecordStatus, ResourceRole
from gastrorisk_mapping.fhir import resources as fhir
from gastrorisk_mapping.fhir.concepts import QUESTIONNAIRE_URL, Coding
from gastrorisk_mapping.fhir.extensions import find_birth_sex
from gastrorisk_mapping.fhir.references import ReferenceResolver, parse_literal_reference
from gastrorisk_mapping.fhir.resources import MISSING
from gastrorisk_mapping.flattening.child_rows import ChildRowBuilder, build_notes, build_text
from gastrorisk_mapping.flattening.concept_pool import ConceptPool
from gastrorisk_mapping.flattening.data_issues import InvalidResourceError
from gastrorisk_mapping.flattening.event_rows import build_event_row, get_period_time, parse_status
from gastrorisk_mapping.flattening.report_rows import ReportRowBuilder
from gastrorisk_mapping.flattening.rows import ChildRow, ConceptIndex, ResourceRow
from gastrorisk_mapping.flattening.values import ValueReader
from gastrorisk_mapping.limits import MAX_NESTING_DEPTH
from gastrorisk_mapping.terminology import patterns
from gastrorisk_mapping.terminology.code_lookup import CodeLookup

_FIELDS_BY_LINK_TYPE = {
    "replaced-by": ChildField.REPLACED_BY,
    "replaces": ChildField.REPLACES,
    "refer": ChildField.SAME_PERSON,
    "seealso": ChildField.SAME_PERSON,
}
_ITEM_DECODER = msgspec.json.Decoder(fhir.QuestionnaireItem, strict=False)


class RowBuilder:
    """Builds the rows of one batch, and caches the results for elements that repeat in it."""

    def __init__(
        self, codes: CodeLookup, concepts: ConceptPool, resolver: ReferenceResolver
    ) -> None:
        self._codes = codes
        self._concepts = concepts
        self._resolver = resolver
        self.reports = ReportRowBuilder(codes, concepts, resolver)
        self._children = ChildRowBuilder(concepts, resolver)
        self._questionnaire_urls_by_id = _index_questionnaires(codes)
        self._values = ValueReader(codes, concepts)
        self._answer_cache: dict[str, dict[bytes, list[ChildRow]]] = {}
        self._verification_cache: dict[bytes, RecordStatus] = {}
        self._pattern_cache: dict[tuple[str, ConceptIndex | None], bool] = {}

    def build_observation_row(self, observation: fhir.Observation) -> ResourceRow:
        # Most resources are Observations, so this avoids the call to `build_event_row`.
        resolve_reference = self._resolver.resolve_reference
        encounter = observation.encounter
        row = ResourceRow(
            code=self._concepts[bytes(observation.code)],
            patient=resolve_reference(observation.subject, "Patient"),
            encounter=resolve_reference(encounter, "Encounter") if encounter else None,
            status=parse_status(observation.status),
            time=observation.effective_date_time
            or observation.effective_instant
            or get_period_time(observation.effective_period, observation.issued),
        )
        if observation.body_site is not MISSING:
            row.body_site = self._concepts[bytes(observation.body_site)]
        if (
            observation.component
            or observation.has_member
            or observation.note
            or observation.specimen
            or observation.value_attachment
            or observation.extension is not MISSING
        ):
            self._add_observation_children(row, observation)
        self._values.set_value(row, observation)
        return row

    def _add_observation_children(self, row: ResourceRow, observation: fhir.Observation) -> None:
        """Set `row.children`, and a missing `row.body_site` from a component or the specimen."""
        children = []
        for component in observation.component or ():
            child = ChildRow(field=ChildField.COMPONENT, code=self._concepts[bytes(component.code)])
            self._values.set_value(child, component)
            is_body_site = (
                row.body_site is None
                and (child.text or component.value_codeable_concept)
                and self._matches_pattern(patterns.BODY_SITE_COMPONENT, child.code)
            )
            if not is_body_site:
                children.append(child)
            elif child.value is None:
                row.body_site = self._concepts.merge_concepts(texts=[child.text])
            else:
                row.body_site = child.value
        if row.body_site is None and observation.specimen and not observation.value_quantity:
            row.body_site = self._concepts.merge_concepts(texts=[observation.specimen.display])
        for child in children:  # the name of a panel may be that of its organ
            child.body_site = row.code if row.body_site is None else row.body_site
        if observation.has_member:
            children += self._children.build_links(ChildField.HAS_MEMBER, observation.has_member)
        if observation.note:
            children += build_notes(observation.note)
        if observation.value_attachment:
            attachments = [observation.value_attachment]
            children += self._children.build_attachments(ChildField.ATTACHMENT, attachments)
        row.children = children + self._children.build_extension_content(
            observation.extension, includes_descriptions=False
        )

    def build_condition_row(self, condition: fhir.Condition) -> ResourceRow:
        status = self._parse_verification_status(bytes(condition.verification_status))
        # Use the later date: a diagnosis with a backdated onset was not known at its onset.
        onset = condition.onset_date_time or get_period_time(condition.onset_period)
        time = max(onset or "", condition.recorded_date or "")
        row = build_event_row(self._resolver, condition, status, time or None)
        period = condition.abatement_period
        row.abatement_time = condition.abatement_date_time or (period.end if period else None)
        if condition.body_site:
            row.body_site = self._concepts.merge_concepts(condition.body_site)
        row.code = self._concepts[bytes(condition.code)]
        row.children = []
        if condition.note or condition.stage or condition.evidence:
            stages = [stage.summary for stage in condition.stage or ()]
            evidence = [code for entry in condition.evidence or () for code in entry.code or ()]
            row.children += build_notes(condition.note)
            row.children += self._children.build_codes(ChildField.STAGE, stages, row.body_site)
            row.children += self._children.build_codes(ChildField.EVIDENCE, evidence, row.body_site)
        if condition.text and (row.code is None or condition.text.status == "additional"):
            row.children += build_text(ChildField.NARRATIVE, condition.text.div)
        return row

    def _parse_verification_status(self, concept_json: bytes) -> RecordStatus:
        if concept_json not in self._verification_cache:
            concept = self._concepts.get_concept(self._concepts[concept_json])
            status_codes = (concept.text, *(coding.code for coding in concept.codings))
            is_invalid = RecordStatus.INVALID in map(parse_status, status_codes)
            status = RecordStatus.INVALID if is_invalid else RecordStatus.FINAL
            self._verification_cache[concept_json] = status
        return self._verification_cache[concept_json]

    def build_encounter_row(self, encounter: fhir.Encounter) -> ResourceRow:
        status = parse_status(encounter.status)
        row = build_event_row(self._resolver, encounter, status, get_period_time(encounter.period))
        diagnoses = [diagnosis.condition for diagnosis in encounter.diagnosis or ()]
        row.children = self._children.build_reasons(
            encounter.reason_code, [*(encounter.reason_reference or ()), *diagnoses]
        )
        return row

    def build_order_row(self, order: fhir.ServiceRequest) -> ResourceRow:
        row = build_event_row(self._resolver, order, parse_status(order.status), order.authored_on)
        row.children = self._children.build_reasons(order.reason_code, order.reason_reference)
        row.children += build_notes(order.note)
        return row

    def build_response_row(self, response: fhir.QuestionnaireResponse) -> ResourceRow:
        questionnaire_url = (response.questionnaire or "").partition("|")[0].rstrip("/")
        if questionnaire_url not in self._codes.questionnaire_urls:
            questionnaire_id = _get_questionnaire_id(questionnaire_url)
            questionnaire_url = self._questionnaire_urls_by_id.get(
                questionnaire_id, questionnaire_url
            )
        answers_by_item_json = self._answer_cache.setdefault(questionnaire_url, {})
        children = []
        for item_json in map(bytes, response.item or ()):
            answers = answers_by_item_json.get(item_json)
            if answers is None:
                answers = self._build_answers([_ITEM_DECODER.decode(item_json)], questionnaire_url)
                answers_by_item_json[item_json] = answers
            children += answers
        row = build_event_row(
            self._resolver, response, parse_status(response.status), response.authored
        )
        row.children = children
        if questionnaire_url in self._codes.questionnaire_urls:
            row.role = ResourceRole.QUESTIONNAIRE_SESSION
        return row

    def _build_answers(
        self,
        items: list[fhir.QuestionnaireItem],
        questionnaire_url: str,
        depth: int = 1,
        family_heading: ConceptIndex | None = None,
    ) -> list[ChildRow]:
        """Return a row for each answer. `family_heading` is an enclosing item about a relative."""
        if depth > MAX_NESTING_DEPTH:
            raise InvalidResourceError(
                f"its items are nested deeper than the limit of {MAX_NESTING_DEPTH} levels"
            )
        children = []
        for item in items:
            code = self._concepts.intern_coding(Coding(questionnaire_url, item.link_id, item.text))
            answers = item.answer or ()
            for answer in answers:
                child = ChildRow(field=ChildField.ITEM, code=code, family_heading=family_heading)
                self._values.set_value(child, answer)
                children.append(child)
            for nested_items in filter(None, (item.item, *(answer.item for answer in answers))):
                heading = code if self._matches_pattern(patterns.FAMILY, code) else family_heading
                children += self._build_answers(nested_items, questionnaire_url, depth + 1, heading)
        return children

    def build_family_history_row(self, history: fhir.FamilyMemberHistory) -> ResourceRow:
        row = ResourceRow(
            patient=self._resolver.resolve_reference(history.patient, "Patient"),
            status=parse_status(history.status, RecordStatus.FINAL),
            time=history.date,
        )
        relationship = self._concepts[bytes(history.relationship)]
        if not self._matches_pattern(patterns.NON_BLOOD_RELATIVE, relationship):
            conditions = [condition.code for condition in history.condition or ()]
            row.children = self._children.build_codes(ChildField.CONDITION, conditions)
        return row

    def build_patient_row(self, patient: fhir.Patient) -> ResourceRow:
        children = []
        for link in patient.link or ():
            if field := _FIELDS_BY_LINK_TYPE.get(link.type or ""):
                children += self._children.build_links(field, [link.other], "Patient")
        return ResourceRow(
            patient=self._resolver.container,
            status=RecordStatus.FINAL,
            children=children,
            gender=find_birth_sex(patient.extension) or patient.gender,
            name_json=bytes(patient.name) or None,
            is_deceased=bytes(patient.deceased_boolean) in (b"true", b'"true"'),
            death_time=patient.deceased_date_time,
            birth_date=patient.birth_date,
        )

    def build_binary_row(self, binary: fhir.Binary) -> ResourceRow:
        return ResourceRow(
            status=RecordStatus.FINAL,
            attachment_data=binary.data or None,
            content_type=binary.content_type,
        )

    def _matches_pattern(self, pattern: re.Pattern[str], index: ConceptIndex | None) -> bool:
        """Return whether `pattern` matches a display text or a code of the concept at `index`."""
        cache_key = pattern.pattern, index
        if cache_key not in self._pattern_cache:
            concept = self._concepts.get_concept(index)
            texts = (*concept.display_texts, *(coding.code or "" for coding in concept.codings))
            self._pattern_cache[cache_key] = any(map(pattern.search, texts))
        return self._pattern_cache[cache_key]


# Unbound functions: a table of bound methods would form a reference cycle that outlives the batch.
ROW_BUILDERS: dict[type, Callable[[RowBuilder, Any], ResourceRow]] = {
    fhir.Observation: RowBuilder.build_observation_row,
    fhir.DiagnosticReport: lambda builder, report: builder.reports.build_report_row(report),
    fhir.DocumentReference: lambda builder, document: builder.reports.build_document_row(document),
    fhir.Encounter: RowBuilder.build_encounter_row,
    fhir.ServiceRequest: RowBuilder.build_order_row,
    fhir.Condition: RowBuilder.build_condition_row,
    fhir.Patient: RowBuilder.build_patient_row,
    fhir.QuestionnaireResponse: RowBuilder.build_response_row,
    fhir.Procedure: lambda builder, procedure: builder.reports.build_procedure_row(procedure),
    fhir.FamilyMemberHistory: RowBuilder.build_family_history_row,
    fhir.Binary: RowBuilder.build_binary_row,
}


def _index_questionnaires(codes: CodeLookup) -> dict[str | None, str]:
    """Return the canonical URL of each known Questionnaire by its id."""
    urls = sorted(codes.questionnaire_urls)
    urls_by_id = {_get_questionnaire_id(url): url for url in urls if _get_questionnaire_id(url)}
    return urls_by_id | {"gastrorisk": QUESTIONNAIRE_URL}


def _get_questionnaire_id(url: str) -> str | None:
    """Return the id in `id`, `Questionnaire/id` or a URL that ends so."""
    if reference := parse_literal_reference(url):
        return reference.resource_id if reference.resource_type == "Questionnaire" else None
    return None if "/" in url or ":" in url else url
