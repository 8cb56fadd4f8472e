from dataclasses import replace

import numpy as np
import pytest

from fedmask.federation.evaluation import EvaluationTable
from fedmask_server.federation.aggregation import AttemptFailedError, ClearAggregator
from fedmask_server.federation.rounds import RoundRunner
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.state_store import generate_attempt_id
from tests.helpers.federation import (
    FixedTasks,
    RecordingGrid,
    create_clear_client,
    create_client_manager,
)
from tests.helpers.server import load_server_config, make_round_record

CONFIG = load_server_config(
    "privacy.mode=full_model", "gates=false", "lr=0.2", "cap=32", "bits=32", "strategy=fedavg"
)


def make_weights(**values):
    return {name: np.array(value, np.float32) for name, value in values.items()}


def make_strategy(class_name, module="flwr.serverapp.strategy", **arguments):
    return {"target": f"{module}.{class_name}", "single_deltas": False, **arguments}


INITIAL_WEIGHTS = make_weights(w=[1, 2], running_var=[1])
INITIAL_STATE = ServerState(
    model_config=CONFIG.model, candidate=INITIAL_WEIGHTS, published=INITIAL_WEIGHTS
)


def run_rounds(round_count=1, table=None, state=INITIAL_STATE, **config_changes):
    """Run clients with 8 and 24 faces, which send the same deltas in every round."""
    return run_recorded_rounds(round_count, table, state, config_changes)[0]


def get_train_config(state=INITIAL_STATE, **config_changes):
    return run_recorded_rounds(1, None, state, config_changes)[1].offer.task_config


def run_recorded_rounds(round_count, table, state, config_changes):
    """Return the final state, and the first client's first request."""
    deltas = {
        8: make_weights(w=[0.4, -0.8], running_var=[-0.6]),
        24: make_weights(w=[0.0, 0.4], running_var=[-0.2]),
    }
    tasks = {
        name: FixedTasks(delta=delta, face_count=face_count, tables=[table] * round_count)
        for name, (face_count, delta) in zip("ab", deltas.items(), strict=True)
    }
    grid = RecordingGrid({name: create_clear_client(name, tasks[name]) for name in tasks})
    runner = RoundRunner(
        replace(CONFIG, **config_changes),
        ClearAggregator(),
        generate_attempt_id,
        starting_weights=INITIAL_WEIGHTS,
        evaluate=table is not None,
    )
    for _ in range(round_count):
        state = runner.run_round(state, create_client_manager(grid))
    return state, tasks["a"].requests[0]


def test_fedavg_applies_the_weighted_mean_delta():
    # Weights 8/32 and 24/32: the mean delta is (0.1, 0.1), and -0.3 for the variance.
    state = run_rounds(min_evaluated_count=0)
    np.testing.assert_allclose(state.candidate["w"], [1.1, 2.1], atol=1e-6)
    np.testing.assert_allclose(state.candidate["running_var"], [0.7], atol=1e-6)
    assert state.completed_rounds == state.version == 1
    assert state.last_round.mean_weight == 0.5
    assert state.last_round.participants == ["a", "b"]


def test_max_examples_caps_the_weight():
    # Weights 8/16 and 16/16: the mean delta is (0.4/3, 0).
    state = run_rounds(max_examples=16)
    np.testing.assert_allclose(state.candidate["w"], [1 + 0.4 / 3, 2], atol=1e-6)


def test_momentum_applies_to_parameters_and_not_to_statistics():
    # The second step is 0.1 + 0.5 * 0.1.
    state = run_rounds(2, strategy=make_strategy("FedAvgM", server_momentum=0.5))
    np.testing.assert_allclose(state.candidate["w"], [1.25, 2.25], atol=1e-6)
    np.testing.assert_allclose(state.candidate["running_var"], [0.4], atol=1e-6)


def test_nesterov_momentum():
    # Velocities 0.1 and 0.15 give steps of 0.1 + 0.5 * 0.1 and 0.1 + 0.5 * 0.15.
    strategy = make_strategy("Nesterov", "fedmask_server.strategy", server_momentum=0.5)
    state = run_rounds(2, strategy=strategy)
    np.testing.assert_allclose(state.candidate["w"], [1.325, 2.325], atol=1e-6)


def test_fedadam():
    # Reddi et al. 2021, algorithm 2, with Flower's bias correction of the learning rate.
    state = run_rounds(2, strategy=make_strategy("FedAdam", eta=0.1, tau=0))
    first_step = 0.1 * (1 - 0.99**2) ** 0.5 / (1 - 0.9**2) * 0.01 / 0.0001**0.5
    second_step = 0.1 * (1 - 0.99**3) ** 0.5 / (1 - 0.9**3) * 0.019 / 0.000199**0.5
    expected = INITIAL_WEIGHTS["w"] + first_step + second_step
    np.testing.assert_allclose(state.candidate["w"], expected, atol=1e-5)


def test_fedmedian_receives_individual_deltas():
    state = run_rounds(strategy=make_strategy("FedMedian"))
    np.testing.assert_allclose(state.candidate["w"], [1.2, 1.8], rtol=1e-6)


def test_non_finite_model_fails_the_attempt():
    with pytest.raises(AttemptFailedError, match="not finite"):
        run_rounds(strategy=make_strategy("FedAvgM", server_learning_rate=float("inf")))


@pytest.mark.parametrize(
    ("cells", "min_evaluated_count", "expected_version"),
    [((8, 4, 0, 0), 24, 1), ((8, 0, 0, 4), 24, 1), ((8, 0, 4, 0), 24, 0), ((8, 4, 0, 0), 25, 0)],
)
def test_without_gates_evaluation_decides_publication_and_not_training(
    cells, min_evaluated_count, expected_version
):
    state = run_rounds(table=EvaluationTable(*cells), min_evaluated_count=min_evaluated_count)
    assert state.version == expected_version
    assert state.last_round.evaluated_count == 24
    assert state.last_round.accuracy == (cells[0] + cells[1]) / 12
    assert state.last_round.published_accuracy == (cells[0] + cells[2]) / 12
    assert state.candidate["w"][0] == pytest.approx(1.1)
    assert state.published["w"][0] == pytest.approx(1.1 if expected_version else 1)


def test_cosine_decay_scales_the_learning_rate_and_the_clipping_range():
    decay = {"cosine_decay": True, "rounds": 10}
    assert get_train_config(**decay).learning_rate == pytest.approx(0.2)
    train_config = get_train_config(
        replace(INITIAL_STATE, last_round=make_round_record(5)), **decay
    )
    assert train_config.learning_rate == pytest.approx(0.2 * 0.51)
    assert train_config.clipping_range == pytest.approx(1.5 * 0.2 * 0.51)


@pytest.mark.parametrize(("rounds", "expected"), [(None, 5), (10, None)])
def test_rounds_per_label_set_apply_only_to_an_open_ended_run(rounds, expected):
    assert get_train_config(rounds=rounds).max_rounds_per_label_set == expected
