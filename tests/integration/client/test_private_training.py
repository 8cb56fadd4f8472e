"""What a site in `dp_adapter` mode releases, as seen by a server with which all peers collude."""

import math
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opacus.accountants import PRVAccountant, RDPAccountant

from fedmask import Label
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.adapter import COUNT_SCALE, GRADIENT_SCALE, GradientSum
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.evaluation import CELL_COUNT, EvaluationTable
from fedmask.federation.messages import EvaluateConfig
from fedmask.vision.labels import UNLABELED
from fedmask_client.federation import adapter_tasks
from fedmask_client.federation.adapter_tasks import create_adapter_tasks
from fedmask_client.federation.client import TaskRequest
from fedmask_client.privacy.accountant import calibrate_noise_multiplier, compute_epsilon
from fedmask_client.privacy.adapter_gradients import AdapterNetwork
from fedmask_client.privacy.budget import EVALUATIONS_PER_GENERATION
from fedmask_client.storage.crops import CropStore
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.erasure import erase_time_range
from fedmask_client.storage.ledger_file import PrivacyCharge
from fedmask_client.storage.review import ReviewLabel
from fedmask_client.storage.splits import DataSplit
from fedmask_simulation.federation.adapter_tasks import create_simulated_adapter_tasks
from tests.helpers.adapter import (
    STEPS,
    add_images,
    finish_review,
    get_tiny_state,
    load_site_config,
    make_adapter_offer,
    make_evaluation_payload,
    run_step,
    run_until_exhausted,
    sample_median,
    start_tasks,
)
from tests.helpers.crops import make_colored_crops
from tests.helpers.site import make_track_results

NO_FACES = FaceCrops.concatenate([])


@pytest.fixture
def site(site_directory):
    """A site with 8 images for training and 2 for evaluation."""
    add_images(site_directory, range(10))
    return site_directory


@pytest.fixture(autouse=True, scope="module")
def allow_small_generations():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedmask_client.privacy.budget.MIN_UNLABELED_GENERATION_SIZE", 4)
        yield


def get_head_bias_name():
    return next(name for name, array in get_tiny_state().items() if array.shape == (len(Label),))


def make_constant_state(logits):
    """Build weights that give `logits` for every crop."""
    state = get_tiny_state()
    bias_name = get_head_bias_name()
    weight_name = bias_name.removesuffix("bias") + "weight"
    return state | {bias_name: np.float32(logits), weight_name: 0 * state[weight_name]}


def run_task(tasks, payload_state, task_config=None, client_count=3):
    offer = make_adapter_offer(task_config)
    tasks.check_offer(offer)
    return tasks.run_task(TaskRequest(offer, payload_state, client_count, client_state=None))


def run_evaluation(tasks, candidate=None, published=None):
    payload = make_evaluation_payload(candidate or get_tiny_state(), published or get_tiny_state())
    return EvaluationTable.decode(run_task(tasks, payload, EvaluateConfig()))


def create_memory_tasks(training, evaluation, *overrides, sample_uniform=sample_median):
    config = load_site_config(*overrides)
    return create_simulated_adapter_tasks(
        config, training, evaluation, sample_uniform=sample_uniform
    )


def add_tracks(site, count, label=Label.mask):
    """Store `count` tracks, each in a minute of its own."""
    for minute in range(count):
        results = make_track_results(1, label, start_time=time.time() - 60 * minute)
        site.open_crop_store().add_tracks("gate", results)


@pytest.mark.parametrize("client_count", [1, 1000])
def test_deployed_release_has_whole_noise_whatever_the_cohort(site, client_count):
    config = load_site_config()
    exact = run_step(start_tasks(site))
    tasks = create_adapter_tasks(site, config)
    release = GradientSum.decode(run_task(tasks, get_tiny_state(), client_count=client_count))
    noise_multiplier = calibrate_noise_multiplier(
        epsilon=config.privacy.budget, delta=config.privacy.delta, sample_rate=1, steps=STEPS
    )
    expected_std = noise_multiplier / GRADIENT_SCALE
    assert (release.gradient - exact.gradient).std() == pytest.approx(expected_std, rel=0.2)
    assert release.noise_variance == pytest.approx(expected_std**2, abs=1e-3)


def test_deployed_tasks_pad_their_duration(site, monkeypatch):
    durations = []
    monkeypatch.setattr("time.sleep", durations.append)
    run_task(create_adapter_tasks(site, load_site_config()), get_tiny_state())
    assert len(durations) == 1


@pytest.mark.parametrize(
    ("logits", "overrides", "group_count"),
    [
        ([0, 9, 0], [], 4),
        ([0, 0, 0], [], 0),
        ([0, 9, 0], ["privacy.batch_size=2", "privacy.noise=2"], 0),
    ],
    ids=["confident", "unconfident", "unsampled"],
)
def test_computation_is_the_same_whichever_tracks_contribute(
    site_directory, monkeypatch, logits, overrides, group_count
):
    compute_face_gradients = AdapterNetwork.compute_face_gradients
    batches = []
    monkeypatch.setattr(
        AdapterNetwork,
        "compute_face_gradients",
        lambda *arguments: batches.append(1) or compute_face_gradients(*arguments),
    )
    add_tracks(site_directory, 4)
    tasks = start_tasks(site_directory, *overrides, pad_time=True)
    assert run_step(tasks, make_constant_state(logits)).group_count == group_count
    assert len(batches) == 1


def test_noise_is_not_repeated_after_restart(site):
    first, second = (run_step(create_adapter_tasks(site, load_site_config())) for _ in range(2))
    assert np.abs(first.gradient - second.gradient).mean() > 0.1


def test_repeated_round_number_does_not_extend_the_budget(site):
    assert run_until_exhausted(start_tasks(site), round_number=2**70) == [8] * STEPS


def test_weight_scales_the_release_and_its_variance(site):
    full = run_step(start_tasks(site))
    scaled = run_step(start_tasks(site, "privacy.weight=0.25"))
    np.testing.assert_allclose(scaled.gradient, full.gradient / 4)
    assert scaled[1:] == pytest.approx((2, full.noise_variance / 16))


def test_evaluations_are_noised_and_then_zero(site):
    tasks = start_tasks(site, sample_uniform=np.random.default_rng(0).random)
    run_until_exhausted(tasks)
    constant = make_constant_state([9, 0, 0])
    tables = [
        run_evaluation(tasks, constant, constant) for _ in range(EVALUATIONS_PER_GENERATION + 2)
    ]
    assert tables[EVALUATIONS_PER_GENERATION:] == [EvaluationTable()] * 2
    noise = np.array(tables[:EVALUATIONS_PER_GENERATION])[:, :CELL_COUNT] - [1, 0, 0, 1]
    assert noise.std() == pytest.approx(math.sqrt(tables[0].noise_variance), rel=0.4)
    charges = site.ledger.list_charges(site.ledger.get_current_generation(), DataSplit.EVALUATION)
    assert charges[0].noise_multiplier ** 2 == pytest.approx(tables[0].noise_variance, abs=1e-3)


def test_evaluation_compares_both_models_on_its_own_split(site):
    tasks = start_tasks(site, "privacy.score_noise=5")
    run_step(tasks)
    table = run_evaluation(tasks, make_constant_state([0, 9, 0]), make_constant_state([0, 0, 9]))
    assert table == EvaluationTable(only_candidate_correct=1, neither_correct=1, noise_variance=25)


@pytest.mark.parametrize("task_config", [None, EvaluateConfig()])
def test_mismatched_weights_are_rejected_without_charge(site, task_config):
    tasks = start_tasks(site)
    run_step(tasks)
    generation = site.ledger.get_current_generation()
    with pytest.raises(RequestRejectedError) as error:
        run_task(tasks, {"w": np.zeros(1, np.float32)}, task_config)
    assert error.value.code is RejectionCode.MODEL_STATE_MISMATCH
    assert sum(len(site.ledger.list_charges(generation, split)) for split in DataSplit) == 1


def test_charge_precedes_loading_and_failure_sends_whole_noise(site, monkeypatch):
    epsilons = []

    def fail_loading(*_):
        epsilons.append(SiteDirectory(site.path).ledger.get_spent().epsilon)
        raise MemoryError

    monkeypatch.setattr(CropStore, "load_groups", fail_loading)
    tasks = start_tasks(site, sample_uniform=np.random.default_rng(0).random)
    release = run_step(tasks)
    assert epsilons[0] > 0
    assert release.gradient.std() == pytest.approx(math.sqrt(release.noise_variance), rel=0.2)
    assert all(run_evaluation(tasks))


def test_group_that_raises_does_not_remove_the_others(monkeypatch):
    faces = make_colored_crops(12)
    expected = run_step(create_memory_tasks(faces[faces.group != 5], NO_FACES))
    compute_gradient_sum = adapter_tasks.compute_gradient_sum

    def fail_on_last_group(model_config, state, faces, **options):
        if 5 in faces.group:
            raise RuntimeError("out of memory")
        return compute_gradient_sum(model_config, state, faces, **options)

    monkeypatch.setattr(adapter_tasks, "compute_gradient_sum", fail_on_last_group)
    release = run_step(create_memory_tasks(faces, NO_FACES))
    assert release.group_count == 5
    assert np.linalg.norm(release.gradient) == pytest.approx(np.linalg.norm(expected.gradient), 0.3)


def test_damaged_crop_removes_only_its_group(site):
    with site.database.open_transaction() as connection:
        connection.execute("UPDATE crops SET sealed = zeroblob(99) WHERE sighting = 1")
    assert run_step(start_tasks(site)).group_count == 7


def scale_tensors(scalings):
    """Multiply tensors, given by index, by signed powers of 10, as far as float32 stays finite."""
    state = dict(get_tiny_state())
    names = sorted(state)
    for index, sign, exponent in scalings:
        name = names[index % len(names)]
        state[name] = np.float32(
            (np.float64(state[name]) * sign * 10.0**exponent).clip(-3e38, 3e38)
        )
    return state


@settings(max_examples=15)
@given(
    scalings=st.lists(
        st.tuples(st.integers(0, 999), st.sampled_from([-1, 1]), st.integers(-38, 38)), max_size=8
    ),
    group=st.integers(0, 11),
    is_labeled=st.booleans(),
)
def test_group_has_sensitivity_one_for_any_weights(scalings, group, is_labeled):
    state = scale_tensors(scalings)
    faces = make_colored_crops(36)
    # Each face is flipped at random, which symmetric crops make irrelevant.
    symmetric_crops = np.maximum(faces.crops, faces.crops[:, :, ::-1])
    faces = replace(faces, crops=symmetric_crops, group=np.arange(36) // 3)
    training = faces if is_labeled else replace(faces, label=np.full(36, UNLABELED))
    is_kept = faces.group != group
    releases = []
    for selection in (slice(None), is_kept):
        tasks = create_memory_tasks(training[selection], faces[selection])
        total = GradientSum.decode(run_task(tasks, state))
        vector = np.append(GRADIENT_SCALE * total.gradient, COUNT_SCALE * total.group_count)
        releases.append((vector, np.array(run_evaluation(tasks, state))))
    for with_group, without_group in zip(*releases, strict=True):
        assert np.linalg.norm(with_group - without_group) <= 1.01  # with the encoding's rounding


def test_generation_is_decrypted_once_but_follows_relabeling_and_erasure(
    site_directory, monkeypatch
):
    load_groups = CropStore.load_groups
    loads = []
    monkeypatch.setattr(
        CropStore, "load_groups", lambda *arguments: loads.append(1) or load_groups(*arguments)
    )
    add_tracks(site_directory, 4)
    tasks = start_tasks(site_directory, "privacy.steps=5")
    confident = make_constant_state([0, 9, 0])
    assert [run_step(tasks, confident).group_count for _ in range(2)] == [4, 4]
    assert len(loads) == 1
    finish_review(site_directory, {1: ReviewLabel.NOT_A_FACE})
    assert run_step(tasks, confident).group_count == 3
    erase_time_range(site_directory, None, -math.inf, math.inf)
    assert run_until_exhausted(tasks, confident) == [0, 0]


@pytest.mark.parametrize(("logits", "is_confident"), [([0, 9, 0], True), ([0, 0, 0], False)])
def test_track_serves_one_generation_and_replies_hide_which(site_directory, logits, is_confident):
    add_tracks(site_directory, 4)
    state = make_constant_state(logits)
    tasks = start_tasks(site_directory)
    assert run_until_exhausted(tasks, state) == [4 if is_confident else 0] * STEPS
    finish_review(site_directory, dict.fromkeys(range(1, 5), ReviewLabel.MASK))
    assert run_until_exhausted(tasks, state) == [0 if is_confident else 4] * STEPS
    for label in (None, ReviewLabel.NO_MASK):
        finish_review(site_directory, dict.fromkeys(range(1, 5), label))
        assert run_until_exhausted(tasks, state) == []


def test_generation_of_tracks_needs_enough_of_them_and_leaves_few_labels_unspent(site_directory):
    tasks = start_tasks(site_directory)
    state = make_constant_state([0, 9, 0])
    add_tracks(site_directory, 3)
    add_images(site_directory, range(3))
    with pytest.raises(RequestRejectedError):
        run_step(tasks, state)
    add_tracks(site_directory, 1)
    assert run_until_exhausted(tasks, state) == [4] * STEPS
    add_images(site_directory, range(3, 6))
    assert run_until_exhausted(tasks, state) == [4] * STEPS


def test_stored_predictions_do_not_affect_the_release(site_directory):
    add_tracks(site_directory, 4, Label.mask)
    state = get_tiny_state() | {get_head_bias_name(): np.float32([0, 4, 0])}
    before = run_step(start_tasks(site_directory), state)
    with site_directory.database.open_transaction() as connection:
        connection.execute("UPDATE sightings SET guess = id % 3, usefulness = id % 2")
    after = run_step(start_tasks(site_directory), state)
    assert before.group_count == after.group_count == 4
    np.testing.assert_array_equal(before.gradient, after.gradient)


def test_tracks_only_accompany_labels_without_self_training(site):
    add_tracks(site, 30)
    tasks = start_tasks(site, "self_training=false")
    confident_state = make_constant_state([0, 9, 0])
    assert run_until_exhausted(tasks, confident_state) == [8 + 8] * STEPS
    assert run_until_exhausted(tasks, confident_state) == []


def test_removed_label_leaves_its_generation(site_directory):
    add_tracks(site_directory, 5)
    finish_review(site_directory, dict.fromkeys(range(1, 6), ReviewLabel.MASK))
    tasks = start_tasks(site_directory)
    unconfident_state = make_constant_state([0, 0, 0])
    assert run_step(tasks, unconfident_state).group_count == 4
    finish_review(site_directory, {1: None})
    assert run_step(tasks, unconfident_state).group_count == 3


def test_batch_size_samples_groups_at_the_charged_rate(site_directory):
    add_images(site_directory, range(45))  # 36 for training, and 10 / 36 is nearest to 1 / 4

    def sample_grid(count):
        return (np.arange(count) + 0.5) / count if count == 36 else sample_median(count)

    overrides = ["privacy.batch_size=10", "privacy.noise=2"]
    tasks = start_tasks(site_directory, *overrides, sample_uniform=sample_grid)
    assert run_step(tasks).group_count == 9
    ledger = site_directory.ledger
    charges = ledger.list_charges(ledger.get_current_generation(), DataSplit.TRAINING)
    assert charges == [PrivacyCharge(noise_multiplier=2, sample_rate=0.25, steps=1)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "history", [[(1.9, 1, 10)], [(6, 1, 3), (9, 1, 20)], [(1.5, 0.25, 8), (2, 1, 1)]]
)
def test_accountant_agrees_with_opacus(history):
    prv_accountant = PRVAccountant()
    rdp_accountant = RDPAccountant()
    prv_accountant.history = rdp_accountant.history = history
    charges = [
        PrivacyCharge(noise, rate, 1) for noise, rate, steps in history for _ in range(steps)
    ]
    epsilon = compute_epsilon(charges, delta=1e-5)
    # Opacus adds its error bound of 0.01 to its estimate.
    assert 0 <= prv_accountant.get_epsilon(1e-5) - epsilon < 0.02
    assert epsilon < rdp_accountant.get_epsilon(1e-5)


@pytest.mark.parametrize(("noise_multiplier", "delta"), [(0.1, 1e-5), (2, 1e-18)])
def test_subsampling_outside_the_range_of_the_prv_accountant(noise_multiplier, delta):
    sampled, full = (
        compute_epsilon([PrivacyCharge(noise_multiplier, rate, 100)], delta=delta)
        for rate in (0.125, 1)
    )
    assert 0 < sampled <= full < math.inf
