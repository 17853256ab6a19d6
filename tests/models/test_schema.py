from pathlib import Path

from gastrorisk_models.schema import CANCER_RISK_FACTORS, LESION_FEATURES

MODELS_DOCUMENTATION = (Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8")


def test_documentation_lists_every_lesion_feature():
    names = [feature.name for feature in LESION_FEATURES]
    assert [name for name in names if f"`{name}`" not in MODELS_DOCUMENTATION] == []


def test_documentation_lists_every_factor_with_levels_and_sign():
    for number, factor in enumerate(CANCER_RISK_FACTORS, 1):
        if factor.levels:
            values = ", ".join(f"`{level}`" for level in factor.levels)
        else:
            values = "A number; bands start at " + ", ".join(map(str, factor.bin_edges))
        direction = "harmful" if factor.sign > 0 else "protective"
        assert f"| C{number} | `{factor.name}` | {values} | {direction} |" in MODELS_DOCUMENTATION
