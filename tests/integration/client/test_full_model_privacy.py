"""What a server obtains from deployed sites in `full_model` mode, whatever it asks for."""

import secrets
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedmask.common.hashing import compute_sha256
from fedmask.federation.errors import RejectionCode
from fedmask.federation.evaluation import EvaluationTable
from fedmask.federation.messages import EvaluateConfig
from fedmask.federation.quantization import (
    create_zero_update,
    decode_mean_update,
    is_running_statistic,
)
from fedmask.models.factory import build_network
from fedmask.models.serialization import serialize_state
from fedmask.models.state import get_state
from fedmask.training.optim.optimizers import OptimizerSet
from fedmask_client.models.fixed_steps_trainer import FixedStepsTrainer
from fedmask_client.models.local_trainer import LocalTrainer
from fedmask_client.storage.review import ReviewLabel
from fedmask_client.storage.splits import DataSplit
from fedmask_server.federation.aggregation import (
    AggregationRequest,
    AttemptFailedError,
    SecureAggregator,
)
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.state_store import MemoryStateStore
from tests.helpers.crops import make_colored_crops
from tests.helpers.federation import (
    MODEL_CONFIG,
    create_client_manager,
    make_offer,
    make_train_config,
)
from tests.helpers.server import RecordingMonitor, load_server_config, run_server_app
from tests.helpers.site import make_track_results
from tests.helpers.site_federation import create_labeled_site, create_site_grid
from tests.helpers.site_storage import add_labeled_images, list_group_ids

STATE = get_state(build_network(MODEL_CONFIG))
TRAIN_CONFIG = make_train_config(max_examples=64, batch_size=16)
NO_TRAINING = replace(TRAIN_CONFIG, epochs=0)


class Federation:
    """Sites in `full_model` mode, and a server that numbers every round 1."""

    def __init__(self, sites, *overrides, dropout_stages=None):
        self.grid = create_site_grid(sites, ["privacy.mode=full_model", *overrides], dropout_stages)
        self.dropouts = {}

    def run_attempt(self, task_config, state, accumulator, names=None):
        payload = serialize_state(state)
        offer = replace(
            make_offer(attempt_id=secrets.token_hex(16)),
            task_config=task_config,
            model_sha256=compute_sha256(payload),
        )
        clients = create_client_manager(self.grid)
        clients.select_clients(names or clients.selected_names)
        self.dropouts = clients.dropouts
        return SecureAggregator().aggregate(
            clients, AggregationRequest(offer, payload, accumulator)
        )

    def train_model(self, config=NO_TRAINING, state=STATE, names=None):
        result = self.run_attempt(config, state, create_zero_update(state, config.bits), names)
        return decode_mean_update(result.total, state, config, result.cohort_size)

    def evaluate_model(self):
        models = {
            f"{prefix}/{name}": array
            for prefix in ("candidate", "published")
            for name, array in STATE.items()
        }
        result = self.run_attempt(EvaluateConfig(), models, EvaluationTable().encode())
        return EvaluationTable.decode(result.total)

    def get_rejection_codes(self, request, *arguments, **options):
        """Call `request`, which must fail, and return the sites' rejection codes."""
        with pytest.raises(AttemptFailedError):
            request(*arguments, **options)
        return {dropout.code for dropout in self.dropouts.values() if dropout.code}


@pytest.fixture
def create_sites(create_invite, tmp_path):
    def create_named_sites(names, image_counts=None):
        return [
            create_labeled_site(create_invite(name), tmp_path / name, image_count=count, seed=seed)
            for seed, (name, count) in enumerate(
                zip(names, image_counts or [15] * len(names), strict=True)
            )
        ]

    return create_named_sites


def list_as_peers(sites):
    return f"peers=[{','.join(site.fingerprint for site in sites)}]"


def flatten_parameters(delta):
    names = [name for name in sorted(delta) if not is_running_statistic(name)]
    return np.concatenate([delta[name].ravel() for name in names])


@pytest.mark.parametrize(
    ("trainer_type", "min_cosine", "max_cosine"),
    [(FixedStepsTrainer, 0, 0.8), (LocalTrainer, 0.99, 1)],
    ids=["deployed", "control"],
)
def test_sum_is_not_the_largest_sites_delta(trainer_type, min_cosine, max_cosine):
    trainer = trainer_type(torch.device("cpu"))
    config = make_train_config(max_examples=256, batch_size=32, optimizer="muon")
    weighted_deltas = []
    for seed, face_count in enumerate([256, 11, 11]):
        faces = make_colored_crops(face_count, seed)
        rng = np.random.default_rng(seed)
        update = trainer.train(MODEL_CONFIG, STATE, faces, config, {}, rng)
        weighted_deltas.append(update.weight * flatten_parameters(update.delta))
    total = sum(weighted_deltas)
    cosine = total @ weighted_deltas[0] / np.linalg.norm(total) / np.linalg.norm(weighted_deltas[0])
    assert min_cosine < cosine < max_cosine


def test_sites_of_different_sizes_have_equal_weights(create_sites):
    sites = create_sites("abc", [100, 13, 13])
    delta, weight = Federation(sites, list_as_peers(sites)).train_model(TRAIN_CONFIG)
    assert weight == 3
    assert flatten_parameters(delta).any()
    assert sites[0].activity.get_description() == "Round 1: sent a masked update"


def test_failures_that_depend_on_data_yield_masked_zeros(create_sites, caplog):
    sites = create_sites("abc")
    with sites[0].database.open_transaction() as connection:
        connection.execute(
            "UPDATE crops SET sealed = x'00' "
            "WHERE sighting IN (SELECT id FROM sightings WHERE scoring)"
        )
    diverging_state = STATE | {"0.0.weight": np.full_like(STATE["0.0.weight"], 3e38)}
    federation = Federation(sites, list_as_peers(sites))

    delta, weight = federation.train_model(TRAIN_CONFIG, diverging_state)
    assert weight == 3
    assert not any(array.any() for array in delta.values())
    assert federation.evaluate_model().noise_variance > 0
    assert "refused" not in {reply.header.kind for reply in federation.grid.replies}
    assert "training diverged" in caplog.text


def test_invalid_weights_are_rejected_without_a_release(create_sites):
    sites = create_sites("abc")
    federation = Federation(sites, list_as_peers(sites))
    codes = federation.get_rejection_codes(federation.train_model, state={"w": np.zeros(1)})
    assert codes == {RejectionCode.MODEL_STATE_MISMATCH}
    assert sites[0].releases.get_count(DataSplit.TRAINING) == 0


def test_release_limit_ignores_round_numbers_and_restarts_until_labels_change(create_sites):
    sites = create_sites("abc")
    overrides = [list_as_peers(sites), "max_releases=2"]
    exhausted = {RejectionCode.NO_NEW_LABELS}

    # The server abandons this attempt after the uploads.
    federation = Federation(sites, *overrides, dropout_stages=dict.fromkeys("abc", "survivors"))
    assert not federation.get_rejection_codes(federation.train_model)
    federation = Federation(sites, *overrides)
    lower_limit = replace(NO_TRAINING, max_rounds_per_label_set=1)
    assert federation.get_rejection_codes(federation.train_model, lower_limit) == exhausted
    federation.train_model()
    for config in (NO_TRAINING, replace(NO_TRAINING, max_rounds_per_label_set=99)):
        assert federation.get_rejection_codes(federation.train_model, config) == exhausted

    faces = make_colored_crops(16)
    for site in sites:
        add_labeled_images(site, faces.crops, faces.label)
    federation.train_model()


@pytest.mark.parametrize(
    "changes", [{"max_examples": 1}, {"max_examples": 63}, {"batch_size": 7}, {"batch_size": 17}]
)
def test_too_few_examples_or_steps_are_rejected(create_sites, changes):
    federation = Federation(create_sites("a"))
    codes = federation.get_rejection_codes(federation.train_model, replace(TRAIN_CONFIG, **changes))
    assert codes == {RejectionCode.TRAINING_TOO_SMALL}


def test_evaluations_are_noised_and_limited(create_sites):
    sites = create_sites("abc")
    federation = Federation(
        sites, list_as_peers(sites), "max_releases=2", "privacy.score_noise=500"
    )
    tables = [federation.evaluate_model(), federation.evaluate_model()]
    assert [table.noise_variance for table in tables] == [3 * 500**2] * 2
    # The sites have 9 evaluation faces in total.
    assert np.abs(np.subtract(*tables)).max() > 9
    codes = federation.get_rejection_codes(federation.evaluate_model)
    assert codes == {RejectionCode.NO_NEW_LABELS}


def test_roster_needs_approval_and_admits_no_new_names(create_sites, cli, monkeypatch):
    monkeypatch.setattr("fedmask_client.federation.peer_keys.fetch_rotations", lambda *_: [])
    sites = create_sites("abcxy")
    federation = Federation(sites)
    not_approved = {RejectionCode.ROSTER_NOT_APPROVED}
    assert federation.get_rejection_codes(federation.train_model, names="abc") == not_approved
    assert not sites[0].peers.get_fingerprints()

    proposed = cli("client", "approve", sites[0].path, "--json").json["proposed"]
    assert proposed["members"] == {site.invite.site: site.fingerprint for site in sites[:3]}
    assert proposed["code"] in federation.dropouts["b"].detail
    for site in sites[:3]:
        assert cli("client", "approve", site.path, proposed["code"]).exit_code == 0
    federation.train_model(names="abc")

    for names in ("axy", "abcx"):
        federation.get_rejection_codes(federation.train_model, names=names)
        assert federation.dropouts["a"].code is RejectionCode.ROSTER_NOT_APPROVED
    assert list(sites[0].peers.get_fingerprints()) == ["b", "c"]
    assert sites[0].releases.get_count(DataSplit.TRAINING) == 1


@pytest.mark.parametrize(
    ("dropout_stage", "expected_code"),
    [
        ("offer", RejectionCode.ROSTER_INCOMPLETE),
        ("cohort", RejectionCode.INVALID_PARTICIPANTS),
        ("contribute", RejectionCode.INVALID_PARTICIPANTS),
    ],
)
def test_no_sum_lacks_a_site_of_the_roster(create_sites, dropout_stage, expected_code):
    sites = create_sites("abcd")
    federation = Federation(sites, list_as_peers(sites), dropout_stages={"d": dropout_stage})
    assert federation.get_rejection_codes(federation.train_model) == {expected_code}


def test_site_may_drop_out_once_its_update_is_in_the_sum(create_sites):
    sites = create_sites("abcd")
    federation = Federation(sites, list_as_peers(sites), dropout_stages={"d": "survivors"})
    assert federation.train_model().weight == 4


def test_only_new_labels_reset_the_release_counter(create_sites):
    (site,) = create_sites("a")
    site.open_crop_store().add_tracks("door", make_track_results(2))
    track_ids = list_group_ids(site)[-2:]
    site.releases.add_release(DataSplit.TRAINING)
    site.review.set_labels(dict.fromkeys(track_ids, ReviewLabel.MASK))
    assert site.releases.get_count(DataSplit.TRAINING) == 0

    site.releases.add_release(DataSplit.TRAINING)
    faces = make_colored_crops(15)
    add_labeled_images(site, faces.crops, faces.label)
    site.review.set_labels({track_ids[0]: None})
    site.retention.prune_tracks(replace(site.load_config([]).retention, labeled_days=1e-12))
    assert track_ids[1] not in list_group_ids(site)
    assert site.releases.get_count(DataSplit.TRAINING) == 1

    add_labeled_images(site, faces.crops, (faces.label + 1) % 3)
    assert site.releases.get_count(DataSplit.TRAINING) == 0


def test_optimizer_state_of_an_abandoned_attempt_is_not_used(create_sites, monkeypatch):
    sites = create_sites("abc")
    federation = Federation(sites, list_as_peers(sites), dropout_stages={"a": "contribute"})
    config = replace(TRAIN_CONFIG, keep_optimizer_state=True)
    federation.get_rejection_codes(federation.train_model, config)
    federation.grid.dropout_stages.clear()
    federation.grid.disconnected.clear()
    loaded_states = []
    monkeypatch.setattr(OptimizerSet, "load_state", lambda _, state: loaded_states.append(state))
    federation.train_model(config)
    assert [len(state) for state in loaded_states] == [0, 0, 0]


def test_finite_run_stops_when_one_site_of_the_roster_has_no_releases_left(create_sites):
    sites = create_sites("abcd")
    sites[3].releases.add_release(DataSplit.TRAINING)
    grid = Federation(sites, list_as_peers(sites), "max_releases=1").grid
    config = load_server_config("privacy.mode=full_model", "rounds=9", "gates=false")
    store = MemoryStateStore(
        ServerState(model_config=MODEL_CONFIG, candidate=STATE, published=STATE)
    )
    monitor = RecordingMonitor()
    run_server_app(config, grid, store, monitor, aggregator=SecureAggregator())
    assert "after 0 of 9 rounds" in monitor.stop_detail
    assert "only 3 of the 4 approved sites" in sites[0].activity.get_description()
