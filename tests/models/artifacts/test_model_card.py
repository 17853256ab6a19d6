import re

from gastrorisk_models import ModelName
from gastrorisk_models.artifacts.manifest import read_manifest
from gastrorisk_models.artifacts.model_card import render_model_card
from gastrorisk_models.training import train_model


def test_model_card_has_all_31_source_attributes():
    untested_manifest = train_model(ModelName.CANCER_RISK, None).manifest
    for manifest in (untested_manifest, *map(read_manifest, ModelName)):
        numbers = re.findall(r"^(\d+)\. \*\*", render_model_card(manifest), re.MULTILINE)
        assert list(map(int, numbers)) == list(range(1, 32))
    assert "not been tested on any patient" in render_model_card(untested_manifest)
