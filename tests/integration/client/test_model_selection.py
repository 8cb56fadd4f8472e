"""Which classifier each of a site's cameras uses."""

import math

import numpy as np
import pytest

from fedmask import Label, MaskDetector
from fedmask.common.errors import ConfigError
from fedmask.common.issues import IssueCollector
from fedmask.data.face_crops import load_face_crops
from fedmask.data.loader import read_dataset
from fedmask.models.serialization import ModelFile
from fedmask_client.models import selector, tuner
from fedmask_client.models.label_check import update_label_conflicts
from fedmask_client.models.pinning import pin_model
from fedmask_client.models.prediction import CropPredictor
from fedmask_client.monitoring.metrics import collect_site_metrics
from fedmask_client.storage.erasure import erase_time_range
from fedmask_client.storage.live_model import SHIPPED_MODEL
from fedmask_client.storage.tracks import TrackResult
from tests.helpers.model_selection import (
    HEAD,
    SHIPPED,
    add_camera,
    add_tracks,
    create_selector,
    get_model_names,
    permute_classes,
    publish_model,
    select_models,
    shift_logit,
)
from tests.helpers.site_storage import add_labeled_images, find_files_containing

CROP_BOX = [[11, 11, 85, 85]]  # the face's box within a stored crop
TUNE = "tune_after=0"
TUNED_NAME = "shipped, tuned here"
EQUIVALENT_STATE = shift_logit(Label.mask, 0.001)
NEVER_INCORRECT_STATE = shift_logit(Label.incorrect, -100)
SWAPPED_ORDER = np.array([Label.mask, Label.no_mask, Label.incorrect])


@pytest.fixture
def site(site_directory):
    return site_directory


@pytest.fixture(scope="module")
def faces(sample_directory):
    return load_face_crops(read_dataset(sample_directory).images, IssueCollector())[:100]


@pytest.fixture(scope="module")
def lenient_labels(faces):
    """Labels on which `NEVER_INCORRECT_STATE` is more accurate than the shipped classifier."""
    return np.where(faces.label == Label.incorrect, Label.mask, faces.label)


def set_tuning_result(monkeypatch, state):
    monkeypatch.setattr(tuner, "fine_tune_classifier", lambda *_, held_out: state)


def count_errors(model_paths, crops, labels):
    detector = MaskDetector(model=model_paths, threads=1)
    predicted = [detector.classify(crop, CROP_BOX).label[0] for crop in crops]
    return np.sum(predicted != labels)


def test_each_camera_changes_only_on_its_own_evidence(site, faces, lenient_labels, cli):
    add_camera(site, "labeled", faces.crops, lenient_labels)
    add_camera(site, "unlabeled", faces.crops)
    add_camera(site, "without_crops")
    publish_model(site, 1, NEVER_INCORRECT_STATE)
    assert select_models(site) == {
        "labeled": "version 1",
        "unlabeled": "shipped",
        "without_crops": "shipped",
    }
    models = cli("client", "status", site.path, "--json").json["camera_models"]
    low, high = models["labeled"]["accuracy_interval"]
    assert low < models["labeled"]["accuracy"] <= high
    assert "changes too many confident predictions" in models["unlabeled"]["reason"]
    assert "too few labels and crops" in models["without_crops"]["reason"]

    publish_model(site, 2, EQUIVALENT_STATE)
    assert select_models(site) == {
        "labeled": "version 1",
        "unlabeled": "version 2",
        "without_crops": "shipped",
    }


def test_site_without_evidence_keeps_its_model(site):
    publish_model(site, 1, EQUIVALENT_STATE)
    assert select_models(site) == {"": "shipped"}


def test_imported_faces_decide_for_camera_until_its_crops_disagree(site, faces, lenient_labels):
    add_labeled_images(site, faces.crops, lenient_labels)
    publish_model(site, 1, NEVER_INCORRECT_STATE)
    assert select_models(site) == {"": "version 1"}
    add_camera(site, "gate")
    assert select_models(site) == {"gate": "version 1"}
    assert site.live_model.get_main_selection().face_count == 20
    shipped_errors = count_errors((), faces.crops, lenient_labels)
    assert count_errors(site.path / "live.onnx", faces.crops, lenient_labels) < shipped_errors

    add_tracks(site, "gate", faces.crops)
    assert select_models(site) == {"gate": "shipped"}
    assert not (site.path / "live.onnx").exists()


def test_rollback_withdraws_even_a_better_model(site, faces, lenient_labels):
    add_camera(site, "gate", faces.crops, lenient_labels)
    publish_model(site, 2, NEVER_INCORRECT_STATE)
    assert select_models(site) == {"gate": "version 2"}
    publish_model(site, 1, EQUIVALENT_STATE)
    assert select_models(site) == {"gate": "version 1"}
    publish_model(site, 0, SHIPPED.state)
    assert select_models(site) == {"gate": "shipped"}


def test_withdrawal_is_the_reason_although_another_candidate_is_rejected(site, faces):
    add_camera(site, "gate", faces.crops)
    publish_model(site, 2, EQUIVALENT_STATE)
    assert select_models(site) == {"gate": "version 2"}
    publish_model(site, 1, permute_classes(SWAPPED_ORDER))
    assert select_models(site) == {"gate": "shipped"}
    assert site.live_model.get_selection("gate").reason == "the operator rolled back version 2"


def test_model_tuned_from_rolled_back_version_never_returns(
    site, faces, lenient_labels, monkeypatch
):
    add_labeled_images(site, faces.crops, lenient_labels)
    publish_model(site, 2, EQUIVALENT_STATE)
    set_tuning_result(monkeypatch, NEVER_INCORRECT_STATE)
    assert select_models(site, TUNE) == {"": "version 2, tuned here"}
    for version in (0, 3):
        publish_model(site, version, SHIPPED.state)
        assert select_models(site, "tune_after=3600") == {"": "shipped"}


def test_tuned_model_is_live_and_encrypted_until_forget(site, faces, cli, tmp_path):
    labels = np.where(faces.label == Label.incorrect, Label.no_mask, faces.label)
    add_labeled_images(site, faces.crops, labels)
    assert select_models(site, "tune_after=3600") == {"": "shipped"}
    assert select_models(site, TUNE) == {"": TUNED_NAME}
    assert site.sent_log.list_entries(1) == []

    paths = [tmp_path / "tuned.onnx", tmp_path / "tuned.safetensors"]
    for path in paths:
        assert "unencrypted" in cli("client", "export-model", site.path, "--out", path).stdout
    assert count_errors(paths[0], faces.crops, labels) < count_errors((), faces.crops, labels)
    state = ModelFile.load(paths[1]).state
    for name in (name for name in state if "running" in name):
        np.testing.assert_array_equal(state[name], SHIPPED.state[name])
    assert find_files_containing(site, [state[f"{HEAD}.weight"].tobytes()]) == set()

    assert select_models(site, "tune_after=null") == {"": "shipped"}
    assert select_models(site, TUNE) == {"": TUNED_NAME}
    cli("client", "forget", site.path, "--all")
    assert get_model_names(site) == {"": "shipped"}
    assert select_models(site, TUNE) == {"": "shipped"}
    assert site.live_model.list_models() == []


def test_tuned_model_that_inflates_mask_rate_is_not_used(site, faces, monkeypatch):
    add_camera(site, "gate", faces.crops, faces.label)
    set_tuning_result(monkeypatch, shift_logit(Label.mask, 10))
    assert select_models(site, TUNE) == {"gate": "shipped"}
    assert site.live_model.get_tuned_model()


@pytest.mark.parametrize(("setting", "expected"), [("true", TUNED_NAME), ("false", "shipped")])
def test_site_without_labels_tunes_on_confident_tracks(site, faces, monkeypatch, setting, expected):
    add_camera(site, "gate")
    # The last track has two clear crops of a mask, and one that only the tuned model gets right.
    clear_crop = faces.crops[faces.label == Label.mask][0]
    predictor = CropPredictor(site.open_model_store())
    probabilities = predictor.predict_probabilities(SHIPPED_MODEL, faces.crops)
    is_hard = (probabilities.argmax(1) == Label.incorrect) & (
        probabilities.argmin(1) == Label.no_mask
    )
    hard_crop = faces.crops[is_hard][0]
    add_tracks(site, "gate", [clear_crop] * 260)
    track = TrackResult(
        0, 1, Label.mask, np.eye(3)[Label.mask], [clear_crop, clear_crop, hard_crop]
    )
    site.open_crop_store().add_tracks("gate", [track])
    set_tuning_result(monkeypatch, NEVER_INCORRECT_STATE)
    assert select_models(site, TUNE, f"self_training={setting}") == {"gate": expected}


def test_model_tuned_during_erasure_is_discarded(site, faces, monkeypatch):
    erasures = []

    def erase_while_tuning(*_, held_out):
        erasures.append(erase_time_range(site, "gate", -math.inf, math.inf))
        return EQUIVALENT_STATE

    add_labeled_images(site, faces.crops, faces.label)
    monkeypatch.setattr(tuner, "fine_tune_classifier", erase_while_tuning)
    select_models(site, TUNE)
    assert len(erasures) == 1
    assert site.live_model.get_tuned_model() is None


def test_swapped_labels_warn_and_approve_no_model(site, faces, monkeypatch, cli, caplog):
    add_camera(site, "gate", faces.crops, SWAPPED_ORDER[faces.label])
    swapped_state = permute_classes(SWAPPED_ORDER)
    publish_model(site, 1, swapped_state)
    set_tuning_result(monkeypatch, swapped_state)
    assert select_models(site, TUNE) == {"gate": "shipped"}
    update_label_conflicts(site, site.open_crop_store())
    assert sum("contradict" in message for message in caplog.messages) == 1

    (warning,) = cli("client", "status", site.path, "--json").json["warnings"]
    assert "The labels of the camera gate contradict" in warning
    metrics = {metric.name: metric.samples for metric in collect_site_metrics(site)}
    assert metrics["fedmask_label_warnings"][0].value == 1
    assert site.sent_log.list_entries(1) == []
    cli("client", "forget", site.path, "--camera", "gate")
    assert cli("client", "status", site.path, "--json").json["warnings"] == []


def test_adding_swapped_classes_warns_at_once(site, sample_directory, cli):
    mapping = ["--map", "mask=no_mask", "--map", "no_mask=mask"]
    result = cli("client", "add-data", site.path, sample_directory, *mapping)
    assert "The labels from add-data contradict" in result.stderr
    assert cli("client", "status", site.path, "--json").json["warnings"]


def test_selection_repeats_only_after_change(site, faces, monkeypatch):
    calls = []
    monkeypatch.setattr(selector, "load_published_model", calls.append)
    model_selector = create_selector(site)
    changes = [
        lambda: None,
        lambda: add_labeled_images(site, faces.crops[:1], faces.label[:1]),
        lambda: add_camera(site, "gate"),
        lambda: add_tracks(site, "gate", faces.crops[:5]),
    ]
    for change_count, apply_change in enumerate(changes, start=1):
        apply_change()
        model_selector.update_live_model()
        model_selector.update_live_model()
        assert len(calls) == change_count


def test_damaged_model_is_stored_again(site, faces, caplog):
    add_camera(site, "gate", faces.crops)
    publish_model(site, 1, EQUIVALENT_STATE)
    select_models(site)
    with site.database.open_transaction() as connection:
        connection.execute("UPDATE models SET onnx = zeroblob(100)")
    assert select_models(site) == {"gate": "shipped"}
    assert "'version 1' is damaged" in caplog.text
    assert select_models(site) == {"gate": "version 1"}


def test_pin_overrides_the_gate_until_auto(site, faces, cli):
    add_camera(site, "gate", faces.crops)
    add_camera(site, "hall", faces.crops)
    publish_model(site, 1, NEVER_INCORRECT_STATE)
    result = cli("client", "pin-model", site.path, "published", "--camera", "gate")
    assert "gate is pinned to: version 1" in result.stdout
    assert get_model_names(site) == {"gate": "version 1", "hall": "shipped"}

    publish_model(site, 2, EQUIVALENT_STATE)
    assert select_models(site) == {"gate": "version 2", "hall": "version 2"}
    pin_model(site, "1")
    add_camera(site, "later")
    assert set(select_models(site).values()) == {"version 1"}
    with pytest.raises(ConfigError, match=r"does not have version 7.*\[1, 2\]"):
        pin_model(site, "7")

    pin_model(site, "auto")
    assert select_models(site) == {"gate": "version 2", "hall": "version 2", "later": "shipped"}


def test_pin_during_selection_is_kept(site, faces, monkeypatch):
    choose_model = selector.choose_model

    def pin_while_choosing(*arguments):
        pin_model(site, "shipped")
        return choose_model(*arguments)

    add_camera(site, "gate", faces.crops)
    publish_model(site, 1, EQUIVALENT_STATE)
    monkeypatch.setattr(selector, "choose_model", pin_while_choosing)
    assert select_models(site) == {"gate": "shipped"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["pin-model", "best"], "use shipped, published, tuned, a version number or auto"),
        (["pin-model", "tuned"], "no tuned model"),
        (["pin-model", "3"], "no published model"),
        (["pin-model", "shipped", "--camera", ""], "there is no camera ''"),
        (["export-model", "--out", "model.pt"], "end the name with .onnx"),
        (["export-model", "--out", "pilot/model.onnx"], "inside the site directory"),
    ],
)
def test_invalid_arguments_give_one_line(site, cli, monkeypatch, arguments, expected):
    monkeypatch.chdir(site.path.parent)
    command, *options = arguments
    result = cli("client", command, site.path, *options)
    assert result.exit_code != 0
    (line,) = result.stderr.splitlines()
    assert expected in line
