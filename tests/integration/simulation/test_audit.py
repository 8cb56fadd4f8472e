"""`fedmask audit` on the generated sample, with a tiny network."""

import json
import shutil
import stat

import numpy as np
import pytest
import torch

from fedmask.data.sample import generate_sample_crops
from fedmask_client.federation import adapter_tasks
from fedmask_client.privacy.sampling import sample_normal
from fedmask_simulation.audit.config import load_audit_settings
from fedmask_simulation.audit.gradients import convert_crops, create_gradient_model
from fedmask_simulation.audit.malicious_weights import create_malicious_model
from fedmask_simulation.audit.observers import create_observer
from tests.helpers.config import TINY_CLASSIFIER

SMALL_SITE = ["device=cpu", "privacy.steps=2", "privacy.epsilon=2"]
FULL_MODEL_SITE = ["device=cpu", "privacy.mode=full_model", "max_releases=1", "cap=128"]
SMALL_INVERSION = [
    "model.width=12",
    "privacy.steps=4",
    "inversion.faces=[1]",
    "inversion.min_faces=5",
    "inversion.size=16",
    "inversion.iterations=15",
]
NO_AUGMENTATION = [
    "augment.zoom=[1,1]",
    "augment.shift=0",
    "augment.rotation=0",
    "augment.camera=0",
]
PRIVATE_OUTCOMES = {"deployed": "pass", "no_noise": "fail", "shuffled": "pass"}
LEAKING_OUTCOMES = PRIVATE_OUTCOMES | {"deployed": "fail"}


@pytest.fixture
def audit(cli, sample_directory, tmp_path):
    """A function that runs `fedmask audit KIND --json` into `tmp_path / "out"`."""

    def run_audit(kind, *overrides, data=sample_directory):
        arguments = [data, "--out", tmp_path / "out", "--json", *TINY_CLASSIFIER, *overrides]
        return cli("audit", kind, *arguments)

    return run_audit


def get_outcomes(report):
    return {check["condition"]: check["outcome"] for check in report["checks"]}


def test_epsilon_is_below_the_accountants_unless_the_noise_is_removed(audit, tmp_path):
    report = audit("epsilon", *SMALL_SITE, "canaries.count=450").json

    deployed, no_noise, _ = report["results"]
    assert report["accountant_epsilon"] == pytest.approx(2, rel=1e-3)
    assert report["release_count"] == 2
    assert deployed["lower_bound"] < 2 < no_noise["lower_bound"]
    assert no_noise["correct_count"] == report["canary_count"] == 450
    assert get_outcomes(report) == PRIVATE_OUTCOMES
    assert json.loads((tmp_path / "out" / "epsilon.json").read_text()) == report


def test_epsilon_detects_a_site_that_adds_too_little_noise(audit, monkeypatch, tmp_path):
    monkeypatch.setattr(adapter_tasks, "sample_normal", lambda *args: sample_normal(*args) / 5)
    result = audit("epsilon", *SMALL_SITE, "canaries.count=450")

    assert "more than the accountant's epsilon allows" in result.error
    report = json.loads(result.stdout)
    assert get_outcomes(report) == LEAKING_OUTCOMES
    assert not report["ok"]
    assert "report the defect" in (tmp_path / "out" / "epsilon.html").read_text()


def test_control_that_cannot_refute_the_budget_is_an_error(audit):
    result = audit("epsilon", *SMALL_SITE, "privacy.epsilon=50", "canaries.count=64")
    assert "the no_noise control passed but must fail" in result.error


def test_full_model_leaks_without_exceeding_any_claim(audit, tmp_path):
    report = audit("epsilon", *FULL_MODEL_SITE, "canaries.count=64").json

    assert report["accountant_epsilon"] is None
    assert report["results"][0]["lower_bound"] > 1
    assert get_outcomes(report) == LEAKING_OUTCOMES
    assert "The attack succeeded" in (tmp_path / "out" / "epsilon.html").read_text()


def test_membership_is_below_the_ceiling_and_the_page_escapes_paths(
    audit, tiny_start_path, tmp_path
):
    start_path = shutil.copy(tiny_start_path, tmp_path / "<b>start.safetensors")
    result = audit("membership", *SMALL_SITE, f"start={start_path}", "membership.candidates=96")

    report = result.json
    aucs = {(row["condition"], row["score"]): row["auc"] for row in report["results"]}
    assert aucs["deployed", "gradient"] < report["ceiling"]["auc"] < aucs["no_noise", "gradient"]
    assert get_outcomes(report) == PRIVATE_OUTCOMES
    assert "not trained on DATA" not in result.stderr
    page = (tmp_path / "out" / "membership.html").read_text()
    assert "&lt;b&gt;start" in page
    assert "<b>" not in page


def test_membership_in_full_model_has_no_ceiling(audit, tiny_start_path):
    overrides = [f"start={tiny_start_path}", "membership.candidates=64", "membership.runs=4"]
    report = audit("membership", *FULL_MODEL_SITE, *overrides, *NO_AUGMENTATION).json

    assert report["ceiling"] is None
    assert get_outcomes(report) == LEAKING_OUTCOMES


def test_membership_with_the_shipped_model_asks_for_unseen_data(cli, sample_directory, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    for path in sample_directory.glob("crowd-000.*"):
        shutil.copy(path, data)
    result = cli("audit", "membership", data, "--out", tmp_path / "out")

    assert "only if the starting model was not trained on DATA" in result.stderr
    assert "DATA has 8 labeled faces" in result.error


@pytest.mark.slow
def test_inversion_identifies_faces_only_without_noise(audit, tmp_path):
    result = audit("inversion", *SMALL_SITE, *SMALL_INVERSION)

    assert get_outcomes(result.json) == PRIVATE_OUTCOMES
    page_path = tmp_path / "out" / "inversion.html"
    assert stat.S_IMODE(page_path.stat().st_mode) == 0o600
    assert "contains faces" in page_path.read_text()
    assert "contains faces" in result.stderr


def test_full_model_update_is_most_similar_to_that_of_its_own_face():
    settings = load_audit_settings([*TINY_CLASSIFIER, *FULL_MODEL_SITE])
    mode = settings.site.privacy.mode
    faces = generate_sample_crops(16)
    model = create_malicious_model(
        settings.server.model, mode, faces, logits=np.zeros(3), shift=1, seed=0
    )
    observer = create_observer(settings, model, is_malicious=True)
    observation = observer.observe_releases(faces, np.arange(16) == 5, np.random.default_rng(0))

    gradient_model = create_gradient_model(mode, model)
    release = torch.tensor(observation.gradients[0])
    similarities = [
        gradient_model.compute_similarity(bgr[None], torch.tensor(faces.label[[5]]), release).item()
        for bgr in convert_crops(faces.crops, model.config.size)
    ]
    assert np.argmax(similarities) == 5


@pytest.mark.parametrize(
    ("kind", "override", "message"),
    [
        ("membership", "start=scratch", "only adapts a trained model"),
        ("inversion", "inversion.faces=[128]", "lower inversion.faces"),
        ("epsilon", "privacy.noise=0.1", "one step at privacy.noise=0.1 exceeds the budget"),
    ],
)
def test_unusable_settings_are_one_error(audit, kind, override, message):
    assert message in audit(kind, override, "canaries.count=64").error
