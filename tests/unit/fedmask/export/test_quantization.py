from dataclasses import replace

import numpy as np
import onnx
import pytest

from fedmask import weights
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage, AnnotationFormat
from fedmask.export.onnx import export_onnx
from fedmask.export.quantization import generate_calibration_inputs
from fedmask.inference.metadata import NetworkMetadata
from fedmask.models.family import ModelFamily
from fedmask.vision.images import write_image


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """A 200x50 image of noise with two annotated faces."""
    path = tmp_path_factory.mktemp("calibration") / "noise.png"
    write_image(path, np.random.default_rng(0).integers(0, 256, (50, 200, 3), np.uint8))
    return AnnotatedImage(
        path=path,
        format=AnnotationFormat("voc"),
        size_wh=(200, 50),
        xyxy=np.array([[0, 0, 20, 20], [30, 10, 60, 40]], np.float32),
        label=np.array([0, 1]),
        landmarks=np.full((2, 5, 2), np.nan, np.float32),
    )


@pytest.fixture(scope="module")
def locator_nodes(image):
    """The nodes of the shipped locator after quantization."""
    return onnx.load_from_string(export_onnx(weights.LOCATOR, [image])).graph.node


def get_dequantized_names(nodes):
    return {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}


@pytest.mark.parametrize(
    ("family", "expected_shape"),
    [
        (ModelFamily.CLASSIFIER, (2, 64, 64, 3)),
        (ModelFamily.LOCATOR, (1, 160, 640, 3)),
        (ModelFamily.DETECTOR, (1, 32, 64, 3)),
    ],
)
def test_calibration_input_shapes(image, family, expected_shape):
    (inputs,) = generate_calibration_inputs(NetworkMetadata(family, 64), [image], IssueCollector())
    assert inputs["bgr"].shape == expected_shape


def test_classifier_calibration_skips_unreadable_and_faceless_images(image):
    missing = replace(image, path=image.path.with_name("missing.png"))
    faceless = replace(image, xyxy=image.xyxy[:0])
    metadata = NetworkMetadata(ModelFamily.CLASSIFIER, 16)
    issues = IssueCollector()
    assert len(list(generate_calibration_inputs(metadata, [missing, faceless, image], issues))) == 1
    assert issues.has_errors


def test_convolutions_are_quantized_and_the_head_is_not(locator_nodes):
    dequantized = get_dequantized_names(locator_nodes)
    conv_weights = {node.input[1] for node in locator_nodes if node.op_type == "Conv"}
    head_weights = {node.input[1] for node in locator_nodes if node.op_type == "Gemm"}
    assert conv_weights
    assert conv_weights <= dequantized
    assert head_weights
    assert not head_weights & dequantized


def test_no_tensor_is_dequantized_for_its_shape(locator_nodes):
    shape_inputs = {node.input[0] for node in locator_nodes if node.op_type == "Shape"}
    assert shape_inputs
    assert not shape_inputs & get_dequantized_names(locator_nodes)


def test_input_pixels_are_not_cast_to_float(locator_nodes):
    assert "/Cast" not in {node.name for node in locator_nodes}
