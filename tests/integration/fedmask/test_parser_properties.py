"""Generated images, model metadata and URLs: valid ones are read exactly, others are rejected."""

import io
import json
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors import safe_open

from fedmask import weights
from fedmask.common.errors import DataError, ModelError
from fedmask.common.schema import to_dict
from fedmask.models.serialization import ModelFile, serialize_state
from fedmask.vision.images import read_image
from fedmask.vision.urls import parse_camera_url
from tests.helpers.mutation import mutate_text

IMAGE_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A file that each example overwrites."""
    return tmp_path_factory.mktemp("properties") / "file"


def encode_image(image, image_format):
    buffer = io.BytesIO()
    image.save(buffer, image_format, lossless=True)
    return bytearray(buffer.getvalue())


def encode_noise(image_format):
    rgb = np.random.default_rng(0).integers(0, 256, (24, 24, 3), np.uint8)
    return encode_image(Image.fromarray(rgb), image_format)


@pytest.mark.parametrize("image_format", IMAGE_FORMATS)
@given(
    width=st.integers(1, 64), height=st.integers(1, 64), rgb=st.tuples(*[st.integers(0, 255)] * 3)
)
def test_valid_image_is_decoded(path, image_format, width, height, rgb):
    path.write_bytes(encode_image(Image.new("RGB", (width, height), rgb), image_format))
    expected_bgr = np.full((height, width, 3), rgb[::-1])
    tolerance = 3 if image_format == "JPEG" else 0
    np.testing.assert_allclose(read_image(path), expected_bgr, atol=tolerance)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("image_format", IMAGE_FORMATS)
@given(length=st.integers(0, 199))
def test_truncated_image_is_rejected(path, image_format, length):
    path.write_bytes(encode_noise(image_format)[:length])
    with pytest.raises(DataError, match=path.name):
        read_image(path)


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("image_format", IMAGE_FORMATS)
@given(changes=st.dictionaries(st.integers(0, 199), st.integers(0, 255), min_size=1, max_size=4))
@example(changes={20: 16})  # In TIFF, a width above OpenCV's limit of 2**20 pixels.
def test_mutated_image_header_is_decoded_or_rejected(path, image_format, changes):
    content = encode_noise(image_format)
    for index, value in changes.items():
        content[index] = value
    path.write_bytes(content)
    try:
        bgr = read_image(path)
    except DataError as error:
        cause = error.cause
    else:
        assert bgr.dtype == np.uint8
        assert bgr.shape[2:] == (3,)
        return
    assert cause.startswith(str(path))


with safe_open(weights.LOCATOR, "numpy") as locator_file:
    LOCATOR_METADATA = locator_file.metadata()
ARCHITECTURE = json.loads(LOCATOR_METADATA["architecture"])


def load_architecture(path, text):
    path.write_bytes(serialize_state({}, LOCATOR_METADATA | {"architecture": text}))
    return ModelFile.load(path).config


@given(size=st.sampled_from(range(96, 672, 32)), iou=st.floats(0.1, 0.9))
def test_valid_architecture_is_read_exactly(path, size, iou):
    architecture = ARCHITECTURE | {"size": size, "suppression": {"kind": "greedy", "iou": iou}}
    assert to_dict(load_architecture(path, json.dumps(architecture))) == architecture


@given(
    key=st.sampled_from([*ARCHITECTURE, "unknown_key"]),
    value=st.sampled_from([-1, 1e300, "x", [], {"kind": "x"}]),
)
def test_invalid_architecture_is_rejected(path, key, value):
    with pytest.raises(ModelError, match=key):
        load_architecture(path, json.dumps(ARCHITECTURE | {key: value}))


@given(text=mutate_text(LOCATOR_METADATA["architecture"]))
def test_mutated_architecture_is_read_exactly_or_rejected(path, text):
    try:
        config = load_architecture(path, text)
    except ModelError as error:
        cause = error.cause
    else:
        assert config.kind == "drfl"
        assert config.size == json.loads(text)["size"]
        return
    assert cause.startswith(str(path))


@settings(max_examples=300)
@given(st.text("ab@:/#?%= \\[]é\n", max_size=12))
def test_password_reaches_only_the_camera(characters):
    password = f"Q{characters}Z"
    url = parse_camera_url(f"rtsp://me:{password}@camera:554/live?x=1")
    assert url.redacted == "rtsp://camera:554/live"
    assert url.location.count("@") == 1
    location = urlsplit(url.location)
    assert location.hostname == "camera"
    assert unquote(location.password) == unquote(password)
