"""Training classifiers and the locator, through the jobs and the commands."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import softmax

from fedmask import MaskDetector, weights
from fedmask.common.issues import IssueCollector
from fedmask.data.loader import read_dataset
from fedmask.evaluation.classification import compute_calibration_error
from fedmask.models.factory import build_network
from fedmask.models.serialization import ModelFile
from fedmask.models.state import get_state
from fedmask.training.calibration import calibrate_classifier
from fedmask.training.checkpoint import ArrayCheckpointer, CheckpointMismatchError
from fedmask.training.jobs import run_training_job
from fedmask.training.optim.base import Optimizer
from fedmask.training.optim.optimizers import AdamW, Sgd
from fedmask.training.tasks.classification import ClassificationTask, Classifier
from fedmask.training.trainer import Trainer
from fedmask.vision.images import read_image
from tests.helpers.assertions import assert_states_equal
from tests.helpers.config import TINY_CLASSIFIER, TINY_LOCATOR, load_training_config
from tests.helpers.crops import make_colored_crops
from tests.helpers.torch import DEVICES

RETINAFACE_OVERRIDES = [
    "model.loss.kind=retinaface",
    "model.head.priors=[[12,18],[32,48],[64,96]]",
    "model.loss.box=1",
]


@pytest.fixture(scope="module")
def images(sample_directory):
    return read_dataset(sample_directory).images


def train_classifier(config, faces, device="cpu", teacher=None):
    student = Classifier(config.model, build_network(config.model), torch.device(device))
    Trainer(ClassificationTask(student, faces, config.augment, teacher=teacher), config, 0).fit()
    student.network.eval()
    return student


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("has_teacher", "optimizer"), [(False, "muon"), (True, "adam")])
def test_classifier_learns(device, has_teacher, optimizer):
    config = load_training_config(
        *TINY_CLASSIFIER, "epochs=15", "batch_size=16", "lr=0.01", f"optimizer={optimizer}"
    )
    faces = make_colored_crops(96)
    teacher = None
    if has_teacher:  # The student gets shuffled labels, so it can only learn from the teacher.
        teacher = train_classifier(config, faces, device)
        faces = replace(faces, label=np.random.default_rng(0).permutation(faces.label))
    student = train_classifier(config, faces, device, teacher)
    unseen = make_colored_crops(30, seed=1)
    assert (student.compute_logits(unseen.crops).argmax(1) == unseen.label).mean() > 0.9


def test_calibration_reduces_overconfidence_and_keeps_predictions():
    config = load_training_config(*TINY_CLASSIFIER, "epochs=8", "batch_size=16", "lr=0.01")
    faces = make_colored_crops(300)
    student = train_classifier(config, faces)
    assert calibrate_classifier(student, faces[:30]) is None  # too few errors
    noisy_labels = faces.label.copy()
    noisy_labels[::4] = (noisy_labels[::4] + 1) % 3

    before = softmax(student.compute_logits(faces.crops), axis=1)
    assert calibrate_classifier(student, replace(faces, label=noisy_labels)) > 1
    after = softmax(student.compute_logits(faces.crops), axis=1)
    assert (after.argmax(1) == before.argmax(1)).all()
    error_before = compute_calibration_error(noisy_labels, before)
    assert compute_calibration_error(noisy_labels, after) < error_before / 2


@pytest.mark.parametrize("override", ["optimizer=muon", "recipe=paper"])
def test_interrupted_job_resumes_to_the_same_model(tmp_path, images, monkeypatch, override):
    config = load_training_config(*TINY_CLASSIFIER, override, "epochs=4")

    def run_job(name, config, **options):
        run_training_job(images[:10], tmp_path / name, config, IssueCollector(), **options)
        return ModelFile.load(tmp_path / name / "model.safetensors").state

    save_checkpoint = ArrayCheckpointer.save

    def save_and_interrupt(checkpointer, checkpoint):
        save_checkpoint(checkpointer, checkpoint)
        completed_epochs = checkpoint["position"][0]
        if completed_epochs == 2:
            raise KeyboardInterrupt

    expected = run_job("uninterrupted", config)
    with monkeypatch.context() as patch:
        patch.setattr(ArrayCheckpointer, "save", save_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_job("resumed", config, checkpoint_interval_seconds=0)
    with pytest.raises(CheckpointMismatchError):
        run_job("resumed", replace(config, seed=1))
    assert_states_equal(run_job("resumed", config), expected)
    assert len((tmp_path / "resumed/epochs.jsonl").read_text().splitlines()) == 4
    assert not (tmp_path / "resumed/checkpoint.safetensors").exists()


def test_train_records_no_path_and_never_overwrites(tmp_path, sample_directory, cli):
    command = ["train", sample_directory, "--out", tmp_path, *TINY_CLASSIFIER]
    summary = cli(*command, "epochs=1", "--json").json
    assert summary.keys() == {"epochs", "seconds", "holdout", "model"}
    assert summary["holdout"]["faces"] == 24
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics.keys() == {
        *("data", "settings", "versions", "hardware"),
        *("epochs", "steps", "seconds", "losses", "temperature", "holdout"),
    }
    assert str(sample_directory).encode() not in (tmp_path / "model.safetensors").read_bytes()
    assert "already exists" in cli(*command).error


def test_transformer_supports_only_its_training_size(tmp_path, sample_directory, images, cli):
    def run_train(name, *overrides):
        common = ["model=classifier_teacher", "pretrained=false", "model.size=32", "epochs=1"]
        return cli("train", sample_directory, "--out", tmp_path / name, *common, *overrides)

    assert run_train("first", "model.name=test_vit").exit_code == 0
    start = tmp_path / "first/model.safetensors"
    detections = MaskDetector(model=start)(read_image(images[0].path))
    assert detections.probabilities.sum(1) == pytest.approx(np.ones(8), abs=1e-5)
    assert "only its own size" in run_train("second", f"start={start}", "start_size=64").error
    assert "no_such_net" in run_train("third", "model.name=no_such_net").error


def test_start_model_is_pruned_and_resized(tmp_path, sample_directory, cli):
    command = ["train", sample_directory, "--out", tmp_path, "model=drfl", "epochs=0"]
    start = f"start={weights.LOCATOR}"
    assert "need start=FILE" in cli(*command, "start_size=96").error
    assert "multiple of 32" in cli(*command, start, "start_size=100").error
    assert cli(*command, start, "start_size=96", "prune=[8,8,8]").exit_code == 0
    original = ModelFile.load(weights.LOCATOR)
    pruned = ModelFile.load(tmp_path / "model.safetensors")
    assert pruned.config.size == 96
    assert pruned.config.backbone.inner == (8, 8, 8)
    head_key = "head.outputs.0.weight"
    assert np.array_equal(pruned.state[head_key], original.state[head_key])
    assert not pruned.provenance.keys() & {"temperature", "holdout"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_high_latency_weight_selects_small_kernels(tmp_path, sample_directory, cli, device):
    overrides = [*TINY_CLASSIFIER, "epochs=20", "lr=0.05", "latency_weight=1000"]
    command = ["search", sample_directory, "--out", tmp_path, "--json"]
    report = cli(*command, *overrides, f"device={device}").json
    assert report["kernels"] == [3] * 16
    branch_weights = np.array(json.loads((tmp_path / "search.json").read_text())["weights"])
    assert (branch_weights[:, 0] > 1 / 3).all()
    assert load_training_config(report["setting"]).model.kernels == (3,) * 16


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("loss", [[], RETINAFACE_OVERRIDES], ids=["dynamic", "retinaface"])
@pytest.mark.slow
def test_small_locator_learns(tmp_path, sample_directory, cli, loss, device):
    recipe = ["epochs=80", "batch_size=8", "lr=0.01"]
    augment = ["augment.zoom=[3,3.6]", "augment.camera=0", "augment.rotation=0"]
    overrides = [*TINY_LOCATOR, *loss, *recipe, *augment, f"device={device}"]
    assert cli("train", sample_directory, "--out", tmp_path, *overrides).exit_code == 0
    model_path = tmp_path / "model.safetensors"
    report = cli("evaluate", sample_directory, "--model", model_path, "side=320", "--json").json
    assert report["locator"]["ap50"] > 0.8


def test_paper_model_takes_an_adam_step_and_then_an_sgd_step(tmp_path, images, monkeypatch):
    config = load_training_config("model=drfl_paper", "model.size=64", "epochs=2", "batch_size=2")
    stem_key = "backbone.1.conv1.weight"
    stem_history = [get_state(build_network(config.model))[stem_key]]
    optimizer_types = []

    take_step = Optimizer.step

    def record_step(optimizer, learning_rate):
        take_step(optimizer, learning_rate)
        optimizer_types.append(type(optimizer))
        stem_history.append(optimizer.parameters[0].detach().numpy().copy())

    monkeypatch.setattr(Optimizer, "step", record_step)
    run_training_job(images[:2], tmp_path, config, IssueCollector())
    assert optimizer_types == [AdamW, Sgd]
    initial, after_adam, after_sgd = stem_history
    assert not np.array_equal(after_adam, initial)
    assert not np.array_equal(after_sgd, after_adam)
    state = ModelFile.load(tmp_path / "model.safetensors").state
    np.testing.assert_array_equal(state[stem_key], after_sgd)
    assert sum(array.size for array in state.values()) > 25e6


def test_loading_a_start_file_does_not_import_torch():
    script = """
import sys
from fedmask import weights
from fedmask.models.serialization import ModelFile
from fedmask.training.initialization import create_initial_model

config = ModelFile.load(weights.CLASSIFIER).config
start = str(weights.CLASSIFIER)
model = create_initial_model(config, start=start, start_size=32, seed=0, augment=None)
print(model.config.size, "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "32 False\n"
