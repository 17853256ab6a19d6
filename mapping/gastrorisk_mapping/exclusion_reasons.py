"""Why an exam or questionnaire session is not scored: a code and a message for each reason.

The messages fill the `not_scored` column. They are documented and are part of an assessment's
input hash, so rewording one changes stored assessments. Branch on the code, never on the message.
"""

from enum import StrEnum
from typing import Self

from gastrorisk_models.schema import EXCLUDED_BY_DIAGNOSIS_PREFIX

EXCLUSION_REASON_COLUMN = "exclusion_reason"


class ExclusionReason(StrEnum):
    """A code in the `exclusion_reason` column. Its `message` is a template for `not_scored`."""

    message: str

    def __new__(cls, code: str, message: str = "") -> Self:
        member = str.__new__(cls, code)
        member._value_ = code
        member.message = message
        return member

    # Report text. Each code is also the term that the NLP pipeline emits.
    OTHER_TUMOUR = (
        "other_tumour",
        "the report names a tumour or dysplasia that the model does not assess",
    )
    MASS = "mass", "the report describes a mass without saying what it is"
    ACTIVE_BLEEDING = "active_bleeding", "the report describes active bleeding"
    URGENT_ADVICE = "urgent_advice", "the report recommends urgent work-up"
    VARICES = "varices", "the report describes varices"
    ADENOMA = "adenoma", "the report names an adenoma"
    FURTHER_WORKUP = "further_workup", "the report recommends further work-up"
    INCOMPLETE_VIEW = "incomplete_view", "the report states an incomplete view of the stomach"
    DOUBTFUL_VIEW = (
        "doubtful_view",
        "the report tells of something that can hide part of the stomach, "
        "and does not say that the view was complete",
    )
    UNKNOWN_LANGUAGE = (
        "unknown_language",
        "the report is in a language that the reader has no phrases for",
    )
    UNCLEAR_LESION = (
        "unclear_lesion",
        "the report describes a gastric lesion without saying what it is",
    )
    NOT_UNDERSTOOD = "not_understood", "the report has text that could not be understood"

    # Reports
    REPORT_NOT_FINAL = "report_not_final", "the report is not final"
    REPORT_STATUS_UNKNOWN = "report_status_unknown", "the report's status is unknown or missing"
    UNKNOWN_MODIFIER_EXTENSION = (
        "unknown_modifier_extension",
        "a resource has an unknown modifier extension, which may change its meaning",
    )
    EXAM_SITE_UNSPECIFIED = (
        "exam_site_unspecified",
        "a capsule exam of unstated site: if it is gastric, map its code to exam",
    )
    NO_GASTRIC_ASSERTION = (
        "no_gastric_assertion",
        "no readable findings: nothing is said of the stomach",
    )
    TEXT_TOO_LONG = "text_too_long", "a text has more than {limit:,} characters"
    TOO_MANY_HTML_TAGS = "too_many_html_tags", "the report's HTML has more than {limit:,} tags"

    # Results of a report
    REPORT_NOT_FOUND = "report_not_found", "a linked report cannot be found"
    RESULT_NOT_FOUND = "result_not_found", "a result cannot be found"
    RESULT_OF_OTHER_PATIENT = "result_of_other_patient", "a result belongs to another patient"
    RESULT_NOT_FINAL = "result_not_final", "a result is not final"
    RESULT_WITHOUT_VALUE = "result_without_value", "a result has no value"
    RESULT_VALUE_CONFLICT = (
        "result_value_conflict",
        "a result's value and its interpretation contradict each other",
    )

    # Attachments
    ATTACHMENT_NOT_FOUND = "attachment_not_found", "an attachment cannot be found"
    ATTACHMENT_INVALID_BASE64 = "attachment_invalid_base64", "an attachment is not valid base64"
    ATTACHMENT_TOO_LARGE = "attachment_too_large", "an attachment is larger than {limit} MB"
    ATTACHMENT_TEXT_TOO_LONG = (
        "attachment_text_too_long",
        "an attachment has more than {limit:,} characters of text",
    )
    ATTACHMENT_IS_IMAGE = (
        "attachment_is_image",
        "an attachment is a scan or picture, with no text to read",
    )
    ATTACHMENT_UNSUPPORTED_TYPE = (
        "attachment_unsupported_type",
        "an attachment is of a type other than plain text, HTML, RTF, CDA or PDF",
    )
    ATTACHMENT_UNKNOWN_CHARSET = (
        "attachment_unknown_charset",
        "an attachment declares an unknown charset",
    )
    ATTACHMENT_CHARSET_MISMATCH = (
        "attachment_charset_mismatch",
        "an attachment is not in its declared charset, or declares none and is not in "
        "mapping.charset",
    )
    ATTACHMENT_DAMAGED = "attachment_damaged", "an attachment's markup or characters are damaged"
    ATTACHMENT_PARTLY_READ = (
        "attachment_partly_read",
        "an attachment shows content that is not text, such as a scan, handwriting or an "
        "embedded file",
    )
    PDF_DAMAGED = "pdf_damaged", "an attached PDF is damaged or needs a password"
    PDF_WITHOUT_TEXT = "pdf_without_text", "an attached PDF is a scan, with no text layer"
    PDF_SCANNED_PAGE = "pdf_scanned_page", "an attached PDF has a scanned page, with no text layer"
    PDF_TOO_MANY_PAGES = "pdf_too_many_pages", "an attached PDF has more than {limit} pages"
    PDF_CONTENT_TOO_LARGE = (
        "pdf_content_too_large",
        "an attached PDF has too much drawing to be searched for text",
    )

    # Questionnaire sessions
    ANSWERS_NOT_FINAL = "answers_not_final", "the answers are not final"
    EXCLUSION_DIAGNOSIS = "exclusion_diagnosis", EXCLUDED_BY_DIAGNOSIS_PREFIX + "{diagnosis}"
    POSSIBLE_EXCLUSION_DIAGNOSIS = (
        "possible_exclusion_diagnosis",
        "a lesion on record may be a gastric cancer, atrophy or metaplasia: {resource}",
    )
    INCONCLUSIVE_REPORT = (
        "inconclusive_report",
        "a report may hold a gastric cancer, atrophy or metaplasia: {resource} ({cause})",
    )

    # Patient data
    GASTRIC_CANCER_ON_RECORD = (
        "gastric_cancer_on_record",
        "the patient's record has a gastric cancer: {resource}",
    )
    POSSIBLE_GASTRIC_CANCER = (
        "possible_gastric_cancer",
        "gastric cancer may be on record: {resource}",
    )
    UNMAPPED_DIAGNOSIS = (
        "unmapped_diagnosis",
        "a diagnosis has an unmapped code and no text: {resource}",
    )
    INVALID_RESOURCE = "invalid_resource", "a resource of this patient is broken"
    PATIENT_NOT_REFERENCED = "patient_not_referenced", "no patient is named"
    PATIENT_NOT_FOUND = "patient_not_found", "the patient cannot be found"
    PATIENT_AMBIGUOUS = (
        "patient_ambiguous",
        "a diagnosis or report names this patient by an identifier that others share",
    )
    INVALID_DATE = "invalid_date", "the date is missing or not valid"
    INVALID_SEX = "invalid_sex", "the patient's sex is missing, or neither female nor male"
    INVALID_BIRTH_DATE = "invalid_birth_date", "the patient's birth date is missing or not valid"
    INVALID_SYMPTOM_DATE = "invalid_symptom_date", "a symptom's date is not valid"
    SYMPTOM_VALUE_CONFLICT = (
        "symptom_value_conflict",
        "a symptom's value and its interpretation contradict each other",
    )

    def format_message(self, **values: object) -> str:
        """Return `message` with its placeholders replaced by `values`."""
        return self.message.format(**values)


# Why a report without a documented lesion cannot be called negative, highest priority first.
TEXT_EXCLUSION_REASONS = (
    ExclusionReason.OTHER_TUMOUR,
    ExclusionReason.MASS,
    ExclusionReason.ACTIVE_BLEEDING,
    ExclusionReason.URGENT_ADVICE,
    ExclusionReason.VARICES,
    ExclusionReason.ADENOMA,
    ExclusionReason.INCOMPLETE_VIEW,
    ExclusionReason.DOUBTFUL_VIEW,
    ExclusionReason.UNKNOWN_LANGUAGE,
    ExclusionReason.UNCLEAR_LESION,
    ExclusionReason.FURTHER_WORKUP,
    ExclusionReason.NOT_UNDERSTOOD,
)

# These rule out `low` in a report that was understood, so its other findings are still known.
TRIAGE_REASONS = (
    ExclusionReason.ACTIVE_BLEEDING,
    ExclusionReason.URGENT_ADVICE,
    ExclusionReason.VARICES,
    ExclusionReason.ADENOMA,
    ExclusionReason.FURTHER_WORKUP,
)
