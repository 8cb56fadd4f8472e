"""A deployed site's replies to offers and published models, as the server receives them."""

from dataclasses import replace

import numpy as np
import pytest

from fedmask import weights
from fedmask.crypto.identity import compute_fingerprint
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import (
    Accepted,
    EvaluateConfig,
    GradientConfig,
    ProtocolMessage,
    Publish,
    Received,
)
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.models.serialization import ModelFile, serialize_state
from fedmask_client.federation.policy import SitePolicy
from fedmask_client.storage.crops import CropStore
from tests.helpers.federation import create_client_manager, make_offer
from tests.helpers.site_federation import create_labeled_site, create_site_grid

FULL_MODEL = "privacy.mode=full_model"
GRADIENT_OFFER = replace(
    make_offer(), privacy_mode=PrivacyMode.DP_ADAPTER, task_config=GradientConfig()
)
SHIPPED = ModelFile.load(weights.CLASSIFIER)
FIRST_WEIGHT = "0.0.weight"
HEAD_WEIGHT = max(name for name, array in SHIPPED.state.items() if array.ndim == 2)


@pytest.fixture
def site(create_invite, tmp_path):
    return create_labeled_site(create_invite("a"), tmp_path / "a", image_count=20)


def send_request(site, header, payload=b"", overrides=()):
    """Start the site's ClientApp, send one request, and return the server's `Dropout` or None."""
    manager = create_client_manager(create_site_grid([site], overrides))
    manager.broadcast_request(["a"], ProtocolMessage(header, payload), Accepted | Received)
    return manager.dropouts.get("a")


def publish_model(site, version, changed_weights=None):
    payload = serialize_state(SHIPPED.state | (changed_weights or {}))
    return send_request(site, Publish(version=version, model=SHIPPED.config), payload)


@pytest.mark.parametrize(
    ("offer", "overrides", "expected_code", "expected_text"),
    [
        (make_offer(), [FULL_MODEL, "min_labels=500"], RejectionCode.TOO_FEW_LABELS, "than 500"),
        (
            replace(make_offer(), task_config=EvaluateConfig()),
            [FULL_MODEL, "min_labels=500"],
            RejectionCode.TOO_FEW_LABELS,
            "than 500",
        ),
        (
            make_offer(),
            [FULL_MODEL, "max_epochs=0"],
            RejectionCode.TOO_MANY_EPOCHS,
            "most 0 epochs",
        ),
        (make_offer(), [FULL_MODEL, "max_width=3"], RejectionCode.MODEL_TOO_LARGE, "width 3"),
        (GRADIENT_OFFER, ["max_size=8"], RejectionCode.MODEL_TOO_LARGE, "size 8"),
        (make_offer(), [], RejectionCode.PRIVACY_MODE_MISMATCH, "set the same privacy.mode"),
        (GRADIENT_OFFER, [FULL_MODEL], RejectionCode.PRIVACY_MODE_MISMATCH, "the site full_model"),
        (
            replace(make_offer(), privacy_mode=PrivacyMode.DP_ADAPTER),
            [],
            RejectionCode.PRIVACY_MODE_MISMATCH,
            "has no 'train' task",
        ),
    ],
)
def test_both_sides_see_policy_rejection(site, cli, offer, overrides, expected_code, expected_text):
    assert send_request(site, GRADIENT_OFFER) is None
    dropout = send_request(site, offer, overrides=overrides)
    assert dropout.code is expected_code
    assert expected_text in dropout.detail
    assert expected_text in site.activity.get_description()
    sent = cli("client", "log", site.path, "--json").json["sent"]
    assert [entry["kind"] for entry in sent] == ["accepted", "refused"]
    assert all(entry["bytes"] > 40 and entry["time"] for entry in sent)


def test_peer_allowlist(site, cli):
    fingerprint = compute_fingerprint(b"known")
    policy = SitePolicy(site, site.load_config([f"peers=[{fingerprint}]"]), lambda _: ())
    policy.pin_peers({"a": b"own", "b": b"known"})
    with pytest.raises(RequestRejectedError, match="peer c is not among") as raised:
        policy.pin_peers({"b": b"known", "c": b"unknown"})
    assert raised.value.code is RejectionCode.PEER_NOT_ALLOWED
    peers = cli("client", "peers", site.path, "--json").json["peers"]
    assert peers == [{"name": "b", "fingerprint": fingerprint}]


def test_any_valid_model_is_stored_without_reading_the_crops(site, monkeypatch):
    monkeypatch.setattr(CropStore, "_decrypt_crop", lambda *_: pytest.fail("read a crop"))
    for version, sign in [(1, 1), (2, -1), (3, 1)]:
        assert (
            publish_model(site, version, {HEAD_WEIGHT: sign * SHIPPED.state[HEAD_WEIGHT]}) is None
        )
        assert ModelFile.load(site.model_path).provenance["version"] == version


def test_invalid_model_is_not_stored(site):
    weight = SHIPPED.state[FIRST_WEIGHT]
    dropouts = [
        publish_model(site, 1, {FIRST_WEIGHT: weight * np.nan}),
        publish_model(site, 1, {FIRST_WEIGHT: weight[:1]}),
        send_request(site, Publish(version=1, model=SHIPPED.config), b"not safetensors"),
    ]
    assert [dropout.code for dropout in dropouts] == [
        RejectionCode.MODEL_NOT_FINITE,
        RejectionCode.MODEL_STATE_MISMATCH,
        RejectionCode.MODEL_DAMAGED,
    ]
    assert not site.model_path.exists()


def test_local_error_details_stay_at_site(site, caplog):
    site.model_path.mkdir()
    dropout = publish_model(site, 1)
    assert dropout.code is RejectionCode.LOCAL_ERROR
    assert dropout.detail == "a local error; see the site's log"
    assert str(site.model_path) in caplog.text
