import json
import shutil

import msgspec
import pytest

from gastrorisk_models import InputError, ModelName, load
from gastrorisk_models.artifacts.manifest import (
    BUNDLED_MODELS_DIRECTORY,
    CARD_FILE_NAME,
    MANIFEST_FILE_NAME,
    WEIGHTS_FILE_NAME,
    read_manifest,
)


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(BUNDLED_MODELS_DIRECTORY / "lesion", tmp_path / "model")


@pytest.mark.parametrize(
    ("file_name", "corrupt", "message"),
    [
        (WEIGHTS_FILE_NAME, lambda data: data[:-8], "weights.safetensors: damaged"),
        (WEIGHTS_FILE_NAME, lambda data: data[:-1] + b"\xff", "weights.safetensors: damaged"),
        (MANIFEST_FILE_NAME, lambda data: data[:100], "manifest.json: damaged"),
        (MANIFEST_FILE_NAME, lambda data: b"[]", "manifest.json: damaged"),
        (MANIFEST_FILE_NAME, lambda data: data.replace(b"true", b"false"), "changed since"),
        (MANIFEST_FILE_NAME, lambda data: data.replace(b'mat": 1', b'mat": 2'), "format 2, but"),
    ],
)
def test_load_rejects_corrupt_file(model_directory, file_name, corrupt, message):
    path = model_directory / file_name
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load("lesion", model_directory)


@pytest.mark.parametrize("file_name", [WEIGHTS_FILE_NAME, MANIFEST_FILE_NAME])
def test_read_manifest_rejects_missing_file(model_directory, file_name):
    (model_directory / file_name).unlink()
    with pytest.raises(InputError, match=f"{file_name}: No such file"):
        read_manifest(ModelName.LESION, model_directory)


def test_load_rejects_directory_of_other_model(model_directory):
    assert read_manifest(None, model_directory).model == "lesion"
    with pytest.raises(InputError, match="contains a lesion model"):
        load("cancer-risk", model_directory)


def test_load_rejects_reordered_features(model_directory):
    manifest = read_manifest(None, model_directory)
    features = dict(reversed(manifest.features.items()))
    reordered = msgspec.structs.replace(manifest, features=features).with_fingerprint()
    (model_directory / MANIFEST_FILE_NAME).write_bytes(reordered.to_json())
    with pytest.raises(InputError, match="other features"):
        load("lesion", model_directory)


def test_fingerprint_ignores_card_and_json_formatting(model_directory):
    (model_directory / CARD_FILE_NAME).write_text("Edited by the site.")
    path = model_directory / MANIFEST_FILE_NAME
    path.write_text(json.dumps(json.loads(path.read_text()), indent=8), newline="\r\n")
    assert read_manifest(None, model_directory) == read_manifest(ModelName.LESION)
