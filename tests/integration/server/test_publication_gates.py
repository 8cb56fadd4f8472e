"""The gates, with the shipped classifier and the generated reference set."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from fedmask import weights
from fedmask.common.errors import ConfigError
from fedmask.config.loader import load_config
from fedmask.data.face_crops import FaceCrops
from fedmask.data.sample import generate_sample_crops
from fedmask.federation.adapter import GradientSum
from fedmask.federation.evaluation import EvaluationTable
from fedmask.federation.messages import GradientConfig
from fedmask.federation.quantization import is_running_statistic
from fedmask.models.factory import restore_network
from fedmask.models.interpolation import interpolate_weights
from fedmask.models.serialization import ModelFile
from fedmask.models.state import get_state
from fedmask.training.tasks.classification import Classifier
from fedmask.vision.images import resize_image
from fedmask.vision.labels import Label
from fedmask_client.privacy.adapter_gradients import compute_gradient_sum
from fedmask_server.federation.aggregation import SecureAggregator
from fedmask_server.federation.reference_gate import ReferenceGate
from fedmask_server.federation.reference_sets import create_reference_sets
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.state_store import MemoryStateStore
from fedmask_server.federation.stopping import has_reached_target
from fedmask_simulation.config import SimulationConfig
from tests.helpers.assertions import assert_states_equal
from tests.helpers.federation import FixedAdapterTasks, FixedTasks, create_masked_grid
from tests.helpers.server import RecordingMonitor, load_server_config, run_server_app

CPU = torch.device("cpu")
SHIPPED = ModelFile.load(weights.CLASSIFIER)
STATE = ServerState.from_model(SHIPPED)
ZERO_DELTA = {name: np.zeros_like(array) for name, array in SHIPPED.state.items()}
OUTPUT_BIAS = next(name for name, array in SHIPPED.state.items() if array.shape == (len(Label),))
FAVORABLE_TABLE = EvaluationTable(10, 90, 0, 0)


@pytest.fixture(scope="module")
def reference_sets():
    """A part of the generated set, which is enough to detect large losses."""
    (generated,) = create_reference_sets()
    return [replace(generated, faces=generated.faces[:150])]


@pytest.fixture
def run_rounds(reference_sets):
    def run_masked_rounds(tasks, *overrides, state=STATE):
        return run_server_app(
            load_server_config("rounds=1", "strategy=fedavg", *overrides),
            create_masked_grid({str(index): item for index, item in enumerate(tasks)}),
            MemoryStateStore(state),
            RecordingMonitor(),
            aggregator=SecureAggregator(),
            starting_weights=SHIPPED.state,
            load_reference_sets=lambda: reference_sets,
        )

    return run_masked_rounds


def compute_accuracy(state, faces):
    classifier = Classifier(SHIPPED.config, restore_network(SHIPPED.config, state), CPU)
    return np.mean(classifier.compute_logits(faces.crops).argmax(1) == faces.label)


def create_full_model_tasks(delta=ZERO_DELTA, table=FAVORABLE_TABLE):
    return FixedTasks(delta=delta, face_count=2048, tables=[table] * 9)


@pytest.fixture(scope="module")
def night_weights():
    """The shipped classifier, with the running statistics of dim grayscale faces."""
    size_wh = (SHIPPED.config.size,) * 2
    crops = np.stack([resize_image(crop, size_wh) for crop in generate_sample_crops(30, 1).crops])
    gray = torch.from_numpy(crops).float().mean(3)[:, None].expand(-1, 3, -1, -1)
    network = restore_network(SHIPPED.config, SHIPPED.state).train()
    with torch.no_grad():
        for _ in range(20):
            network(0.12 * gray + 60)
    return get_state(network)


def test_generated_set_passes_a_harmless_change_and_not_one_that_forgets_daylight(night_weights):
    gate = ReferenceGate(SHIPPED.state, margin=0.005)
    harmless = interpolate_weights(SHIPPED.state, night_weights, 0.05)
    assert gate.check_candidate(STATE, harmless, create_reference_sets()).weights is harmless
    verdict = gate.check_candidate(STATE, night_weights, create_reference_sets())
    assert verdict.weights is not night_weights


def test_candidate_that_overshoots_is_published_halfway(reference_sets):
    def shift_toward_mask(logit):
        bias = SHIPPED.state[OUTPUT_BIAS] + logit * np.eye(3, dtype=np.float32)[Label.mask]
        return SHIPPED.state | {OUTPUT_BIAS: bias}

    state = replace(STATE, published=shift_toward_mask(-50))
    gate = ReferenceGate(SHIPPED.state, margin=0.005)
    verdict = gate.check_candidate(state, shift_toward_mask(50), reference_sets)
    assert verdict.rejection is None
    np.testing.assert_allclose(verdict.weights[OUTPUT_BIAS], SHIPPED.state[OUTPUT_BIAS], atol=1e-4)


def test_full_model_round_freezes_the_statistics_and_stays_near_the_start(
    run_rounds, night_weights
):
    delta = {name: night_weights[name] - array for name, array in SHIPPED.state.items()}
    delta[OUTPUT_BIAS] = np.full(3, 0.01, np.float32)
    tasks = [create_full_model_tasks(delta) for _ in range(3)]
    state = run_rounds(tasks, "privacy.mode=full_model")
    assert state.version == 1
    assert state.last_round.published_reference_accuracy > 0.5
    assert tasks[0].requests[0].offer.task_config.freeze_statistics
    for name in filter(is_running_statistic, delta):
        np.testing.assert_array_equal(state.published[name], SHIPPED.state[name])
    change = state.published[OUTPUT_BIAS] - SHIPPED.state[OUTPUT_BIAS]
    assert np.all((change > 0.005) & (change < 0.0095))


@dataclass(kw_only=True)
class LabeledTasks(FixedAdapterTasks):
    """Sends the gradient of `faces`, as a site with 100 copies of each would."""

    faces: FaceCrops

    def run_task(self, request):
        if not isinstance(request.offer.task_config, GradientConfig):
            return super().run_task(request)
        total = compute_gradient_sum(
            SHIPPED.config,
            request.payload_state,
            self.faces,
            max_grad_norm=1,
            device=CPU,
            rng=np.random.default_rng(0),
        )
        return GradientSum(100 * total.gradient, 100 * total.group_count, 1).encode()


def test_swapped_labels_at_the_largest_site_do_not_reach_the_published_model(run_rounds):
    faces = generate_sample_crops(105, seed=2)
    swapped = replace(faces[1:9], label=1 - faces.label[1:9])

    def compute_published_accuracy(*overrides):
        tasks = [
            LabeledTasks(faces=site_faces, tables=[FAVORABLE_TABLE])
            for site_faces in (swapped, faces[9:10], faces[10:11])
        ]
        return compute_accuracy(run_rounds(tasks, "steps=15", *overrides).published, faces[15:])

    initial_accuracy = compute_accuracy(SHIPPED.state, faces[15:])
    assert compute_published_accuracy("gates=false") < initial_accuracy - 0.1
    assert compute_published_accuracy() > initial_accuracy - 0.04


@pytest.mark.parametrize(
    ("delta_value", "table", "expected"),
    [
        (-1.0, EvaluationTable(10_000, 10_000), "on the generated reference set"),
        (0.0, EvaluationTable(10_000, 10_000), "the sum of the evaluations"),
    ],
)
def test_one_dishonest_site_cannot_get_its_model_published(
    run_rounds, delta_value, table, expected
):
    delta = {name: array + delta_value for name, array in ZERO_DELTA.items()}
    tasks = [create_full_model_tasks() for _ in range(3)] + [create_full_model_tasks(delta, table)]
    # The bound on a delta grows with lr. At this one, half of the step is still harmful.
    state = run_rounds(tasks, "privacy.mode=full_model", "strategy=nesterov", "lr=0.03")
    assert state.last_round.rejection.startswith(expected)
    assert (state.version, state.last_round.accuracy, state.strategy_state) == (0, None, {})
    assert_states_equal(state.candidate, SHIPPED.state)


def test_sum_of_deltas_at_the_bound_is_implausible(run_rounds):
    delta = {name: array + 1 for name, array in ZERO_DELTA.items()}
    state = run_rounds([create_full_model_tasks(delta)] * 3, "privacy.mode=full_model")
    assert state.last_round.rejection.startswith("the sum of the deltas")


@pytest.mark.parametrize(("group_count", "expected"), [(30, False), (500, True)])
def test_perfect_score_meets_the_target_only_on_enough_faces(run_rounds, group_count, expected):
    table = EvaluationTable(group_count, noise_variance=1)
    gradient_sums = [GradientSum.create_zero(SHIPPED.state)] * 3
    tasks = [FixedAdapterTasks(gradient_sums=gradient_sums, tables=[table]) for _ in range(3)]
    state = run_rounds(tasks, "steps=1")
    assert (state.version, state.last_round.accuracy) == (1, 1)
    assert "accuracy 100.0% (95% CI 9" in state.last_round.format_summary()
    assert has_reached_target(state, load_server_config("target=0.99")) is expected


def test_gates_need_a_classifier():
    config = load_config(SimulationConfig, "simulate", ["model=drfl", "gates=true"])
    with pytest.raises(ConfigError, match="set gates=false"):
        run_server_app(config, None, MemoryStateStore(STATE), RecordingMonitor())
