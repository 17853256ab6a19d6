import pytest

from gastrorisk_mapping.fhir.concepts import Coding, Concept
from tests.support.fhir_builders import CPT, ICD, LOCAL, LOINC, load_bundled_mapping

ICD_9 = "http://hl7.org/fhir/sid/icd-9-cm"
ICD_10_CM = "http://hl7.org/fhir/sid/icd-10-cm"
ICD_11 = "http://id.who.int/icd/release/11/mms"


def make_coded_concept(system, code, display=None):
    return Concept((Coding(system, code, display),))


@pytest.mark.parametrize(
    ("system", "code", "expected_terms"),
    [
        (CPT, "0651T-26", {"exam"}),
        (CPT, "0651t TC 59", {"exam"}),
        ("https://converter.example/CodeSystem/C4", "43239-59", {"gastroscopy"}),
        ("urn:id:CPT4", "91110", {"other_exam"}),
        (LOCAL, "0651T", {"exam"}),
        (LOCAL, "43239", set()),
        (ICD_9, "531.40", {"gastric_ulcer", "bleeding"}),
        ("I9CDX", "1519", {"gastric_cancer"}),
        (ICD_9, "53.10", set()),
        (ICD_11, "DA60.Z/ME24.A4", {"gastric_ulcer", "bleeding"}),
        (ICD_11, "DA60.0", {"erosive_gastritis", "gastric_inflammation"}),
        (ICD_10_CM, "K31.811", {"bleeding"}),
        (ICD, "K31.811", set()),
        (ICD, "K31.82", {"bleeding"}),
        (ICD, "K31.821", {"other_tumour", "possible_gastric_cancer"}),
        (ICD_10_CM, "K31.821", {"other_tumour", "possible_gastric_cancer"}),
        (ICD, "I85.9", {"varices"}),
        (ICD, "K31.701", {"other_organ"}),
        (ICD, "I86.400x001", {"varices"}),
        (ICD, "I86.400x002", {"stomach"}),
        (ICD, "K74.620+I98.2*", {"varices"}),
        (ICD, "K91.800x103", {"gastric_ulcer", "bleeding"}),
        (ICD, "R14", {"abdominal_distension"}),
        (ICD_10_CM, "R14.2", set()),
    ],
)
def test_lookup_terms_handles_variants_and_editions(system, code, expected_terms):
    codes = load_bundled_mapping().codes
    assert codes.lookup_terms(make_coded_concept(system, code)) == expected_terms


@pytest.mark.parametrize(
    ("system", "code", "display", "expected"),
    [
        (LOCAL, "X1", None, True),
        (LOCAL, "X1", "Special study", True),
        (LOCAL, "X1", "Kapselendoskopie", True),
        (LOCAL, "X1", "Capsule endoscopy", True),
        (LOCAL, "X1", "Magnetic capsule gastroscopy", False),
        (LOCAL, "X1", "Colonoscopy", False),
        (LOCAL, "X1", "Chest X-ray", False),
        (LOCAL, "X1", "血常规", False),
        (LOINC, "18751-8", None, True),
        (LOINC, "29463-7", None, False),
        (CPT, "0651T", None, False),
    ],
)
def test_may_be_exam_is_true_for_unrecognized_report_codes(system, code, display, expected):
    assert load_bundled_mapping().may_be_exam(make_coded_concept(system, code, display)) is expected


def test_is_gastric_site_knows_parts_of_stomach_and_not_namesakes():
    gastric = [
        "fundus biopsy",
        "Incisura",
        "lesser curvature",
        "幽门",
        "Antrum",
        "Magen",
        "body x2",
    ]
    other = [
        *("Gallbladder fundus", "fundus of gallbladder", "uterine body", "body of uterus"),
        *("Foreign body", "Whole body CT", "Body weight", "Fundus photography", "vertebral body"),
        *("maxillary antrum", "angle of mandible", "Gastro intestinal tract", "胃肠镜", "Colon"),
        *("幽门螺杆菌", "Helicobacter pylori"),
    ]
    is_gastric_site = load_bundled_mapping().codes.is_gastric_site
    assert list(filter(is_gastric_site, gastric + other)) == gastric
