"""The values of the `status`, `role` and `field` columns."""

from enum import StrEnum


class RecordStatus(StrEnum):
    """A resource's FHIR status, reduced to what the mapping distinguishes, most usable first."""

    FINAL = "final"
    UNKNOWN = "unknown"  # missing or not a FHIR status
    PENDING = "pending"
    INVALID = "invalid"  # cancelled, refuted or entered in error


class ResourceRole(StrEnum):
    """What a resource is used as. The first four values are also meanings in a code table."""

    EXAM = "exam"
    CAPSULE = "capsule"  # a capsule exam of unspecified body site
    GASTROSCOPY = "gastroscopy"
    PATHOLOGY = "pathology"
    QUESTIONNAIRE_SESSION = "questionnaire_session"
    # A contained Condition that is older than its container, or that a sibling references.
    HISTORICAL_CONDITION = "historical_condition"
    EXAM_COPY = "exam_copy"  # a further resource of an exam
    TEXT_LINE = "text_line"  # a result whose text is joined to that of an earlier one


EXAM_ROLES = (ResourceRole.EXAM, ResourceRole.CAPSULE)


class ChildField(StrEnum):
    """The element that a child row comes from. The values appear in `Features.evidence`."""

    ATTACHMENT = "attachment"  # unlike a presented form, not a rendition of the whole report
    COMPONENT = "component"
    CONCLUSION = "conclusion"
    CONCLUSION_CODE = "conclusionCode"
    CONDITION = "condition"
    DESCRIPTION = "description"  # a title, or a string in an unknown extension
    EVIDENCE = "evidence"
    GENERATED_NARRATIVE = "generated narrative"
    HAS_MEMBER = "hasMember"
    ITEM = "item"
    NARRATIVE = "narrative"
    NOTE = "note"
    ORDER = "basedOn"
    OTHER_VERSION = "other version"  # the value of a version that may be the latest one
    OUTCOME = "outcome"
    PRESENTED_FORM = "presentedForm"
    REASON_CODE = "reasonCode"
    RELATED = "related"
    REPLACED_BY = "replaced-by"
    REPLACES = "replaces"
    REPORT = "report"
    RESULT = "result"
    SAME_PERSON = "seealso"
    STAGE = "stage"
