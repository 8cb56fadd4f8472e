"""The Model and privacy tab: comparing and pinning models, and the log of sent messages."""

import re
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from playwright.sync_api import expect

from fedmask import Label, weights
from fedmask.federation.messages import Reply
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask_client.models.comparison import ModelComparer
from fedmask_client.models.prediction import CropPredictor
from fedmask_client.storage.label_conflicts import LabelConflict
from fedmask_client.storage.live_model import SHIPPED_MODEL, LiveModel, Selection
from tests.helpers.browser import PHONE_VIEWPORT, has_horizontal_overflow
from tests.helpers.model_selection import add_tracks
from tests.helpers.site import make_track_results
from tests.helpers.site_page import add_watching_camera, serve_site_page

FEDERATED_MODEL = LiveModel("1" * 64, version=7)
TUNED_MODEL = replace(FEDERATED_MODEL, sha256="2" * 64, tuning_inputs="labels")
OTHER_MESSAGE_KINDS = ["enrolment", "rotations", "webhook", "notification", "mqtt"]


@pytest.fixture
def site(site_directory):
    """Gate has 6 held-out masked faces, and Hall 2 unmasked. All models are the shipped one."""
    (crop,) = make_track_results(1, crop_count=1)[0].crops
    for name, labels in [("Gate", [Label.mask] * 30), ("Hall", [Label.no_mask] * 10)]:
        add_watching_camera(site_directory, name)
        add_tracks(site_directory, name, [crop] * len(labels), labels)
    onnx = weights.CLASSIFIER.with_suffix(".onnx").read_bytes()
    for model in (FEDERATED_MODEL, TUNED_MODEL):
        site_directory.open_model_store().add_model(model, onnx)
    return site_directory


def test_scores_are_paired_on_held_out_faces(site, monkeypatch):
    labels_by_model = {
        SHIPPED_MODEL: Label.no_mask,
        FEDERATED_MODEL: Label.mask,
        TUNED_MODEL: Label.incorrect,
    }

    def predict_constant(_, model, crops):
        return np.eye(len(Label))[[labels_by_model[model]] * len(crops)]

    monkeypatch.setattr(CropPredictor, "predict_probabilities", predict_constant)
    comparison = ModelComparer(site).compare_models(None)
    assert (comparison.group_count, comparison.mask_rate) == (8, 6 / 8)
    shipped, federated, tuned = (model.scores for model in comparison.models)
    assert [scores.accuracy for scores in (shipped, federated, tuned)] == [2 / 8, 6 / 8, 0]
    assert [scores.gain for scores in (shipped, federated, tuned)] == [0, 4 / 8, -2 / 8]
    assert federated.gain_interval.low < 0 < federated.gain_interval.high
    assert federated.recall == {"no_mask": 0, "mask": 1, "incorrect": None}
    gate_scores = ModelComparer(site).compare_models("Gate").models[1].scores
    assert gate_scores.accuracy == 1
    assert gate_scores.gain_interval.low > 0


def test_compare_and_pin_models_at_390_px(site, page):
    add_watching_camera(site, "New")
    selection = Selection(
        model=FEDERATED_MODEL, reason="a reason", face_count=30, group_count=10, accuracy=0.8
    )
    site.live_model.set_selections(site.live_model.get_selections() | {"Gate": selection})
    page.set_viewport_size(PHONE_VIEWPORT)
    with serve_site_page(site) as url:
        page.goto(f"{url}#model")
        cards = page.locator("#comparison article")
        expect(cards).to_contain_text(
            ["ShippedIn use on Hall, New", "version 7In use on Gate", "from version 7Not in use"]
        )
        expect(cards.nth(1)).to_contain_text("0.0 pointsVerdictNo clear change")
        expect(page.locator("#comparison-summary")).to_contain_text("8 labeled faces")
        expect(page.locator("#camera-models tr").first).to_contain_text(
            "GateVersion 7A reason80.0% of 30 held-out faces (95% interval: 49.0% to 94.3%)"
        )
        assert not has_horizontal_overflow(page)
        page.get_by_label("Faces to compare on").select_option("New")
        expect(page.locator("#comparison-summary")).to_contain_text("no held-out labels")

        page.get_by_label("Model choice of New").select_option("published")
        page.get_by_role("button", name="Change the model").click()
        expect(page.locator("#dialog-error")).to_contain_text("has received no published model")
        page.get_by_role("button", name="Cancel").click()
        page.get_by_label("Model choice of New").select_option("tuned")
        page.get_by_role("button", name="Change the model").click()
        expect(cards.last).to_contain_text("In use on New")
    assert site.live_model.get_selection("New").model == TUNED_MODEL


def test_every_message_kind_and_warning_is_explained(site_directory, page):
    kinds = [reply.kind for reply in get_args(Reply)] + OTHER_MESSAGE_KINDS
    for kind in kinds:
        site_directory.sent_log.add_entry(kind, 1)
    site_directory.open_crop_store().add_tracks("Tür", make_track_results(1))
    site_directory.label_conflicts.set_conflicts([LabelConflict("Tür", 25, 27)])
    with serve_site_page(site_directory) as url:
        site_directory.run_privacy.set_settings(PrivacyMode.FULL_MODEL, 8)
        page.goto(f"{url}#model")
        expect(page.locator("#sent .hint")).to_have_count(len(kinds))
        expect(page.locator("#sent")).not_to_contain_text(re.compile("Other message|words"))
        expect(page.get_by_role("row", name="Privacy budget")).to_contain_text("No bound")
        expect(page.locator("#warnings")).to_contain_text("camera Tür contradict 25 of 27")
        expect(page.locator("#comparison .missing")).to_have_count(2)
