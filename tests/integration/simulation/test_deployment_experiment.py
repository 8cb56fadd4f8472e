"""`fedmask simulate experiment=deployment`, with a tiny starting model."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedmask import weights
from fedmask.common.issues import IssueCollector
from fedmask.config.loader import load_config
from fedmask.data.loader import read_dataset
from fedmask.data.sample import write_sample
from fedmask.models.serialization import ModelFile
from fedmask_client.camera_config import CameraConfig
from fedmask_simulation.deployment import arms
from fedmask_simulation.deployment.cameras import select_live_model
from fedmask_simulation.deployment.face_pools import load_face_pool
from fedmask_simulation.deployment.predictions import CachedFaces, Model
from fedmask_simulation.deployment.tracks import TrackImitator, collect_unlabeled_faces
from fedmask_simulation.experiments.conditions import keep_image
from tests.helpers.config import TINY_CLASSIFIER
from tests.helpers.simulation import read_csv


@pytest.fixture(scope="module")
def validation_directory(tmp_path_factory):
    """Two images in the source `a`, and one in `b`."""
    root = tmp_path_factory.mktemp("validation")
    write_sample(root / "a", 2, seed=1)
    write_sample(root / "b", 1, seed=2)
    return root


@pytest.fixture
def run_deployment(simulate, two_source_directory, validation_directory, tiny_start_path):
    """A function that runs one seed with three small sites, for one short round."""

    def run_experiment(*overrides, validation=validation_directory, **options):
        settings = [
            "experiment=deployment",
            "scenario=infrared",
            "clients=3",
            "labels=20",
            "seed=0",
        ]
        settings += ["epsilon=8", "sample_sites=1", "device=cpu", f"start={tiny_start_path}"]
        settings += ["server.rounds=1", "server.steps=1", "server.cap=64", "server.min_scored=0"]
        options = {"data": two_source_directory, "model": []} | options
        return simulate("--val", validation, *settings, *overrides, **options)

    return run_experiment


@pytest.fixture
def scored_digests(monkeypatch):
    """The digest of each model that is scored on `--val`, in order."""
    digests = []
    score_model = arms.score_model

    def record_and_score(model, validation):
        digests.append(model.digest)
        return score_model(model, validation)

    monkeypatch.setattr(arms, "score_model", record_and_score)
    return digests


@pytest.fixture
def start_model(tiny_start_path):
    file = ModelFile.load(tiny_start_path)
    return Model(file.config, file.state, torch.device("cpu"))


@pytest.fixture
def face_pool(sample_directory, tmp_path):
    images = read_dataset(sample_directory).images
    return load_face_pool(images, keep_image, tmp_path, IssueCollector())


def read_runs(output_directory):
    """Return the runs of `deployment.json` by their arm."""
    document = json.loads((output_directory / "deployment.json").read_text())
    return {run["arm"]: run for run in document["runs"]}


@pytest.mark.slow
def test_all_arms_train_and_never_depend_on_val(
    run_deployment, scored_digests, tmp_path, monkeypatch
):
    monkeypatch.setattr("fedmask_client.privacy.budget.MIN_UNLABELED_GENERATION_SIZE", 10)
    monkeypatch.setattr(arms, "MIN_UNLABELED_GENERATION_SIZE", 10)
    monkeypatch.setattr(arms, "MIN_SELF_TRAINING_GROUPS", 1)
    overrides = ["scenario=compression", "server.margin=1"]
    assert run_deployment(*overrides).json["runs"] == 7

    runs = read_runs(tmp_path / "out")
    assert {arm: run["versions"] for arm, run in runs.items()} == dict.fromkeys(runs, 1) | {
        "start": 0
    }
    assert len(set(scored_digests)) == len(runs)
    assert "labeled_site" in runs["private"]["scores"]
    assert "labeled_site" not in runs["no_labels"]["scores"]
    rows = {row["arm"]: row for row in read_csv(tmp_path / "out/summary.csv")}
    central_accuracy = runs["central"]["scores"]["model"][0]["accuracy"]
    assert float(rows["central"]["model_accuracy"]) == central_accuracy
    assert "Private federation, ε = 8" in (tmp_path / "out/report.html").read_text()

    expected_digests = scored_digests.copy()
    scored_digests.clear()
    write_sample(tmp_path / "other", 1, seed=3)
    run_deployment(*overrides, validation=tmp_path / "other", output_name="second")
    assert scored_digests == expected_digests


def test_repeated_command_runs_only_what_is_missing(run_deployment, scored_digests, tmp_path):
    run_deployment("arm=central")
    expected_runs = read_runs(tmp_path / "out")
    scored_digests.clear()

    assert run_deployment("arm=central").json["runs"] == 2
    assert not scored_digests
    assert run_deployment("arm=no_labels").json["runs"] == 3
    runs = read_runs(tmp_path / "out")
    assert runs.pop("no_labels")["versions"] == 0  # The sites have too few tracks.
    assert runs == expected_runs

    assert "for other inputs (site)" in run_deployment("site.privacy.steps=3").error
    (tmp_path / "out/report.html").unlink()
    assert run_deployment("report_only=true").json["runs"] == 3
    assert (tmp_path / "out/report.html").exists()


def test_source_is_left_out_of_the_start(run_deployment, tmp_path):
    training = [f"train.{override}" for override in [*TINY_CLASSIFIER, "epochs=1"]]
    overrides = ["scenario=source", "arm=start", "labels=400", *training]
    run_deployment(*overrides)

    (start_path,) = (tmp_path / "out/cache").glob("start-*/model.safetensors")
    assert ModelFile.load(start_path).provenance["data"]["pictures"] == 15
    document = json.loads((tmp_path / "out/deployment.json").read_text())
    assert document["inputs"]["without_a"]["val_faces"] == 16
    assert document["runs"][0]["site_size"] == 35  # 120 faces, less the camera's 15
    assert "Training a starting model" not in run_deployment(*overrides, "seed=1").stderr


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["scenario=source", "source=c"], "choose from a, b"),
        ([f"start={weights.LOCATOR}"], "is not a trained SRNet classifier"),
        (["clients=100"], "only 210 faces"),
        (["report_only=true"], "has no results"),
    ],
    ids=["source", "start", "clients", "report_only"],
)
def test_impossible_run_is_one_error(run_deployment, overrides, message):
    assert message in run_deployment(*overrides).error


def test_val_is_required(simulate):
    assert "add --val DATA" in simulate("experiment=deployment", model=[]).error


def test_damaged_image_is_skipped_also_with_the_cache(sample_directory, tmp_path):
    data = shutil.copytree(sample_directory, tmp_path / "data")
    images = read_dataset(data).images[:3]
    images[1].path.write_text("damaged")
    issues = IssueCollector()

    extracted = load_face_pool(images, keep_image, tmp_path, issues)
    cached = load_face_pool(images, keep_image, tmp_path, IssueCollector())

    assert issues.has_errors
    assert cached.faces.label.tolist() == [*images[0].label, *images[2].label]
    assert np.array_equal(cached.faces.crops, extracted.faces.crops)


def test_imitated_track_has_different_crops_of_one_face(start_model, face_pool):
    imitator = TrackImitator(keep_image, start_model, load_config(CameraConfig, "camera"))
    pool = face_pool[:40]
    tracks = imitator.imitate_tracks(pool)

    assert collect_unlabeled_faces(tracks).count_groups() == len(pool)
    assert all(len({crop.tobytes() for crop in t.crops}) == len(t.crops) for t in tracks)
    # The tracker omits crops whose colors differ from the best one's.
    assert np.mean([len(track.crops) > 1 for track in tracks]) > 0.8
    votes = [track.probabilities.argmax() for track in tracks]
    assert np.mean(votes == start_model.predict_probabilities(pool.faces.crops).argmax(1)) > 0.7


def test_camera_takes_a_better_version_and_rejects_a_worse_one(start_model, face_pool):
    (bias_name,) = (name for name, array in start_model.state.items() if array.shape == (3,))
    bias = np.array([1000, 0, 0], np.float32)
    constant_model = replace(start_model, state=start_model.state | {bias_name: bias})
    evidence = [CachedFaces(face_pool.faces)]

    assert select_live_model(start_model, [constant_model], evidence) is start_model
    assert select_live_model(constant_model, [start_model], evidence) is start_model
