from pathlib import Path

import pytest

from gastrorisk.settings import load_settings

DEPLOY_DIRECTORY = Path(__file__).parents[1] / "deploy"


@pytest.mark.parametrize("file_name", ["compose.toml", "kubernetes/settings.toml"])
def test_deployment_settings_are_valid(file_name):
    settings = load_settings(DEPLOY_DIRECTORY / file_name)
    assert settings.destination.address == settings.source.address
