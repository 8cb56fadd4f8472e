"""Training, exporting and federating the one-network detectors."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from fedmask import MaskDetector, weights
from fedmask.common.errors import ConfigError, ModelError
from fedmask.common.issues import IssueCollector
from fedmask.data.loader import read_dataset
from fedmask.inference.localization import locate_faces
from fedmask.inference.torch_runtime import TorchNetwork
from fedmask.models.factory import build_network
from fedmask.models.serialization import ModelFile
from fedmask.models.state import get_state
from fedmask.training.initialization import create_initial_network
from fedmask.training.tasks.detection import DetectionTask
from fedmask.training.trainer import Trainer
from tests.helpers.config import TINY_LOCATOR, load_training_config
from tests.helpers.torch import DEVICES, make_targets

DETECTOR_NAMES = ["am_nfpn", "fmd_yolo", "rhf"]
FIXED_GEOMETRY = ["model.size=64", "augment.zoom=[1,1]", "augment.mosaic=0", "augment.rotation=0"]
NO_AUGMENTATION = [
    *FIXED_GEOMETRY,
    "model.side=64",
    "augment.camera=0",
    "augment.mixup=0",
    "augment.distort=0",
]


@pytest.fixture(scope="module")
def disc_dataset(tmp_path_factory):
    """A YOLO dataset of 20 images with two discs each. A disc's color is its class."""
    directory = tmp_path_factory.mktemp("discs")
    rng = np.random.default_rng(0)
    (directory / "classes.txt").write_text("no_mask\nmask\nincorrect\n")
    for index in range(20):
        bgr = np.full((64, 64, 3), 60, np.uint8)
        lines = []
        for x, label in ((16, index % 3), (48, (index + 1) % 3)):
            y = int(rng.integers(16, 48))
            radius = int(rng.integers(9, 14))
            cv2.circle(bgr, (x, y), radius, np.roll([255, 0, 0], label).tolist(), cv2.FILLED)
            lines.append(f"{label} {x / 64} {y / 64} {radius / 32} {radius / 32}\n")
        cv2.imwrite(directory / f"{index}.png", bgr)
        (directory / f"{index}.txt").write_text("".join(lines))
    return directory


def create_task(dataset_directory, config, device="cpu"):
    images = read_dataset(dataset_directory).images[:2]
    model_config, network = create_initial_network(config, images)
    return DetectionTask(
        model_config, network, images, config.augment, torch.device(device), IssueCollector()
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_full_size_model_takes_a_step(disc_dataset, name, device):
    config = load_training_config(f"model={name}", "model.size=64", "epochs=1", "batch_size=2")
    task = create_task(disc_dataset, config, device)
    components = (task.network.backbone, task.network.neck, task.network.head)
    parameters = [next(component.parameters()) for component in components]
    initial_values = [parameter.clone() for parameter in parameters]
    (epoch,) = Trainer(task, replace(config, weight_decay=0, schedule="constant"), 0).fit()
    assert sum(epoch.losses.values()) > 0
    for parameter, initial in zip(parameters, initial_values, strict=True):
        assert not torch.equal(parameter, initial)
    assert sum(parameter.numel() for parameter in task.network.parameters()) > 40e6


@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_gradients_are_finite_for_degenerate_boxes(disc_dataset, name):
    task = create_task(disc_dataset, load_training_config(f"model={name}_small", *FIXED_GEOMETRY))
    for boxes in ([], [[5, 5, 5, 5]], [[3, 3, 3, 30], [0, 0, 64, 64]]):
        losses = task.compute_losses(255 * torch.rand(1, 3, 64, 64), make_targets(boxes))
        total = sum(losses.values())
        total.backward()
        assert 0 < total < 100
        for parameter in task.network.parameters():
            assert parameter.grad is None or parameter.grad.isfinite().all()


@pytest.mark.parametrize("name", DETECTOR_NAMES)
@pytest.mark.slow
def test_small_model_overfits_exports_and_detects(cli, disc_dataset, tmp_path, name):
    overrides = [f"model={name}_small", *NO_AUGMENTATION, "epochs=22", "batch_size=4", "device=cpu"]
    model_path = tmp_path / "model.safetensors"
    onnx_path = tmp_path / "model.onnx"
    assert cli("train", disc_dataset, "--out", tmp_path, *overrides).exit_code == 0
    assert cli("export", model_path, "--out", onnx_path).exit_code == 0

    report = cli("evaluate", disc_dataset, "--model", onnx_path, "--json").json
    assert "classifier" not in report
    assert report["detector"]["ap50"] > 0.9
    assert report["detector"]["lamr"] < 0.3

    result = cli("detect", disc_dataset / "0.png", "--model", onnx_path, "--out", tmp_path / "out")
    assert result.exit_code == 0
    faces = json.loads((tmp_path / "out/detections.jsonl").read_text())["faces"]
    assert sorted(face["label"] for face in faces) == [0, 1]

    # The export did not trace this input shape.
    wide_bgr = np.hstack([cv2.imread(disc_dataset / f"{index}.png") for index in range(3)])
    expected = locate_faces(TorchNetwork.load(model_path, "cpu"), wide_bgr, 192, 0.1)
    actual = MaskDetector(model=onnx_path, side=192, min_score=0.1)(wide_bgr)
    assert len(actual)
    np.testing.assert_allclose(actual.xyxy, expected.xyxy, atol=0.05)
    np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=1e-3)


@pytest.mark.slow
def test_components_combine_and_quantize(cli, disc_dataset, tmp_path):
    """Combine FMD-Yolo's backbone, AM-NFPN's neck and Faster R-CNN's head."""
    configs = {name: load_training_config(f"model={name}_small").model for name in DETECTOR_NAMES}
    config = replace(
        configs["rhf"],
        size=64,
        side=64,
        backbone=configs["fmd_yolo"].backbone,
        neck=replace(configs["am_nfpn"].neck, widths=(16, 16, 16)),
    )
    model_path = tmp_path / "model"
    onnx_path = tmp_path / "model.onnx"
    ModelFile(config, get_state(build_network(config))).save(model_path)
    assert cli("export", model_path, "--out", onnx_path, "--calibrate", disc_dataset).exit_code == 0
    detector = MaskDetector(model=onnx_path, min_score=0)
    detections = detector(cv2.imread(disc_dataset / "0.png"))
    assert detections.probabilities.sum(1).mean() == pytest.approx(1)

    with pytest.raises(ModelError, match="only the boxes"):
        detector.classify(np.zeros((9, 9, 3), np.uint8), [[1, 1, 5, 5]])
    with pytest.raises(ConfigError, match="from 32 to 1024"):
        MaskDetector(model=onnx_path, side=1920)
    with pytest.raises(ConfigError, match="alone"):
        MaskDetector(model=[onnx_path, weights.CLASSIFIER.with_suffix(".onnx")])


@pytest.mark.slow
def test_detector_improves_in_a_federation_of_ten(cli, disc_dataset, tmp_path):
    recipe = ["model=am_nfpn_small", *NO_AUGMENTATION, "batch_size=2", "optimizer=muon", "lr=0.01"]
    federation = ["holdout=0", "dev=0.2", "rounds=10", "epochs=2"]
    result = cli("simulate", disc_dataset, "--out", tmp_path, *recipe, *federation)
    assert result.exit_code == 0, result.stderr
    history = json.loads((tmp_path / "metrics.json").read_text())["history"]
    assert history[-1]["sites"] == 10
    assert history[-1]["dev"]["ap50"] > history[0]["dev"]["ap50"] + 0.2
    assert "<th>AP50" in (tmp_path / "report.html").read_text()
    assert not MaskDetector(model=tmp_path / "model.safetensors").is_cascade


@pytest.mark.parametrize("name", ["nciou", "confidence", "matrix_nms", "dilation"])
def test_drfl_ablation_experiment(cli, disc_dataset, tmp_path, name):
    overrides = [f"experiment={name}", *TINY_LOCATOR, "rounds=1", "batch_size=8", "dev=0.1"]
    rows = cli("simulate", disc_dataset, "--out", tmp_path, "--json", *overrides).json["results"]
    models = [ModelFile.load(path) for path in tmp_path.glob("runs/*/model.safetensors")]
    assert len({model.config for model in models}) == len(rows) > 1
    recorded_ap50 = sorted(model.provenance["dev"]["ap50"] for model in models)
    assert sorted(row["ap50"] for row in rows) == pytest.approx(recorded_ap50, abs=1e-3)
    # Suppression is the only setting that does not affect training.
    distinct_weights = {model.state["head.outputs.0.weight"].tobytes() for model in models}
    assert len(distinct_weights) == (1 if name == "matrix_nms" else len(rows))


@pytest.mark.parametrize(
    ("command", "overrides", "cause"),
    [
        ("train", [f"start={weights.LOCATOR}"], "is a locator, but model is a classifier"),
        ("simulate", ["model=rhf_small", "label_noise=0.1"], "only with a classifier"),
        ("train", ["model=rhf_small", f"teacher={weights.LOCATOR}"], "a teacher must be"),
        ("train", ["model=am_nfpn_small", "model.loss=null"], "the yolo head needs a loss"),
    ],
)
def test_mismatched_settings_are_rejected(cli, disc_dataset, tmp_path, command, overrides, cause):
    assert cause in cli(command, disc_dataset, "--out", tmp_path, *overrides).error
