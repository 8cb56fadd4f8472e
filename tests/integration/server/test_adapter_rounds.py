from dataclasses import dataclass, replace

import numpy as np
import pytest

from fedmask.federation.adapter import GradientSum, flatten_adapter
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.evaluation import EvaluationTable
from fedmask.federation.messages import GradientConfig, Offer
from fedmask_server.federation.adapter_optimizer import AdapterOptimizer
from fedmask_server.federation.aggregation import SecureAggregator
from fedmask_server.federation.monitor import WaitCause
from fedmask_server.federation.state import ServerState
from fedmask_server.federation.state_store import MemoryStateStore
from tests.helpers.assertions import assert_states_equal
from tests.helpers.federation import (
    FixedAdapterTasks,
    RecordingGrid,
    create_clear_client,
    create_masked_grid,
)
from tests.helpers.server import (
    RecordingMonitor,
    TooManyWaitsError,
    load_server_config,
    run_server_app,
)

CONFIG = load_server_config("steps=3", "rounds=1")
WEIGHTS = {
    name: np.ones(2, np.float32)
    for name in ("norm.weight", "norm.bias", "norm.running_mean", "conv.weight")
}
STATE = ServerState(model_config=CONFIG.model, candidate=WEIGHTS, published=WEIGHTS)
GRADIENT = np.array([4.0, -4, 2, 8])
TABLE = EvaluationTable(80, 6, 2, 12)


@dataclass(kw_only=True)
class BudgetedTasks(FixedAdapterTasks):
    """Declines to train when `gradient_sums` is empty, and calls `after_task` after each task."""

    code: RejectionCode = RejectionCode.PRIVACY_BUDGET_EXHAUSTED
    after_task: object = lambda: None

    def check_offer(self, offer):
        if isinstance(offer.task_config, GradientConfig) and not self.gradient_sums:
            raise RequestRejectedError(self.code, "cannot train")

    def run_task(self, request):
        result = super().run_task(request)
        self.after_task()
        return result


def create_grid(table=TABLE, **step_counts):
    clients = {}
    for name, step_count in step_counts.items():
        gradient_sums = [GradientSum(GRADIENT, 100, 1)] * step_count
        tasks = BudgetedTasks(gradient_sums=gradient_sums, tables=[table] * 9)
        clients[name] = create_clear_client(name, tasks)
    return RecordingGrid(clients)


def disconnect_after(grid, name, task_count):
    tasks = grid.clients[name].tasks

    def disconnect_if_due():
        if len(tasks.requests) == task_count:
            grid.disconnected.add(name)

    tasks.after_task = disconnect_if_due


def run_app(grid, monitor=None, *, store=None, enrolled_names=(), **config_changes):
    return run_server_app(
        replace(CONFIG, **config_changes),
        grid,
        store or MemoryStateStore(STATE),
        monitor or RecordingMonitor(),
        load_reference_sets=list,
        list_enrolled_names=lambda: enrolled_names,
    )


def compute_expected_weights(client_counts):
    optimizer = AdapterOptimizer(WEIGHTS, anchor=WEIGHTS)
    for count in client_counts:
        optimizer.apply_gradient(GradientSum(count * GRADIENT, count * 100, count))
    return optimizer.get_weights()


def test_round_applies_each_sum_and_sends_the_new_weights():
    grid = create_grid(a=9, b=9)
    state = run_app(grid)
    assert_states_equal(state.published, compute_expected_weights([2, 2, 2]))
    requests = grid.clients["a"].tasks.requests
    assert len({flatten_adapter(r.payload_state).tobytes() for r in requests[:3]}) == 3
    record = state.last_round
    assert (record.step_count, record.evaluated_count, record.accuracy) == (3, 200, 0.86)
    assert record.published_accuracy == 0.82


def test_round_continues_without_a_site_that_leaves_and_does_not_wait_for_it_again():
    grid = create_grid(a=9, b=9, c=9)
    disconnect_after(grid, "c", 1)
    state = run_app(grid)
    assert_states_equal(state.published, compute_expected_weights([3, 2, 2]))
    assert state.last_round.dropouts == {"c": "did not answer"}
    assert sum(name == "c" and isinstance(header, Offer) for name, header in grid.requests) == 2


def test_round_continues_without_the_sites_whose_policy_rejects_the_cohort():
    tasks = {name: client.tasks for name, client in create_grid(a=9, b=9, c=9, d=9).clients.items()}
    grid = create_masked_grid(tasks)
    for name in "cd":
        client = grid.clients[name]
        grid.clients[name] = replace(client, aggregator=replace(client.aggregator, min_cohort=5))
    state = run_server_app(
        CONFIG,
        grid,
        MemoryStateStore(STATE),
        RecordingMonitor(),
        aggregator=SecureAggregator(min_clients=2),
        load_reference_sets=list,
    )
    assert state.last_round.participants == ["a", "b"]
    assert list(state.last_round.dropouts) == ["c", "d"]


@pytest.mark.parametrize("task_count", [2, 3], ids=["training", "evaluation"])
def test_round_resumes_at_the_attempt_that_failed(task_count):
    grid = create_grid(a=9, b=9)
    disconnect_after(grid, "b", task_count)
    monitor = RecordingMonitor(on_wait=grid.disconnected.clear)
    state = run_app(grid, monitor)
    assert monitor.wait_causes == [WaitCause.ATTEMPT_FAILED]
    assert_states_equal(state.published, compute_expected_weights([2, 2, 2]))
    assert len(grid.clients["a"].tasks.gradient_sums) == 9 - 3
    assert state.last_round.evaluated_count == 200


def test_rollback_discards_the_steps_of_an_unfinished_round():
    grid = create_grid(a=9, b=9)
    disconnect_after(grid, "b", 2)
    store = MemoryStateStore(STATE)
    restored = WEIGHTS | {"conv.weight": np.zeros(2, np.float32)}

    def roll_back():
        store.state = replace(STATE, candidate=restored, published=restored)
        grid.disconnected.clear()

    state = run_app(grid, RecordingMonitor(on_wait=roll_back), store=store)
    assert state.version == 1
    assert not state.published["conv.weight"].any()


def test_failure_after_the_task_started_is_reported_as_charged():
    grid = create_grid(a=9, b=9)
    grid.dropout_stages = {"b": "contribute"}
    monitor = RecordingMonitor()
    with pytest.raises(TooManyWaitsError):
        run_app(grid, monitor)
    assert monitor.wait_causes == [WaitCause.CHARGED_ATTEMPT_FAILED, WaitCause.ATTEMPT_FAILED]
    assert len(grid.clients["a"].tasks.requests) == 1


def test_finite_run_publishes_the_last_paid_steps_and_stops_when_budgets_are_spent():
    grid = create_grid(a=4, b=9, unlabeled=0)
    grid.clients["unlabeled"].tasks.code = RejectionCode.TOO_FEW_LABELS
    monitor = RecordingMonitor()
    assert run_app(grid, monitor, rounds=5).version == 2
    assert [record.step_count for record in monitor.completed_records] == [3, 1]
    assert "after 2 of 5 rounds" in monitor.stop_detail
    assert monitor.wait_causes == []


@pytest.mark.parametrize(
    ("code", "arguments", "expected_cause"),
    [
        (RejectionCode.PRIVACY_BUDGET_EXHAUSTED, {"rounds": None}, WaitCause.BUDGETS_SPENT),
        (RejectionCode.NO_NEW_LABELS, {"enrolled_names": "abc"}, WaitCause.TOO_FEW_CLIENTS),
        (RejectionCode.TOO_FEW_LABELS, {}, WaitCause.ATTEMPT_FAILED),
    ],
    ids=["open_ended", "offline_site", "never_labeled"],
)
def test_run_waits_if_more_rounds_can_be_expected(code, arguments, expected_cause):
    grid = create_grid(a=0, b=9)
    grid.clients["a"].tasks.code = code
    monitor = RecordingMonitor()
    with pytest.raises(TooManyWaitsError):
        run_app(grid, monitor, **arguments)
    assert monitor.wait_causes == [expected_cause] * 2
    assert grid.clients["b"].tasks.requests == []


def test_implausible_gradient_sum_rejects_the_round_without_further_charges():
    grid = create_grid(a=9, b=9)
    grid.clients["b"].tasks.gradient_sums[1] = GradientSum(1000 * GRADIENT, 100, 1)
    state = run_app(grid)
    assert "sum of the gradients" in state.last_round.rejection
    assert state.version == 0
    assert_states_equal(state.candidate, WEIGHTS)
    assert len(grid.clients["a"].tasks.requests) == 2


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (EvaluationTable(60, 2, 30, 8), "28.0 points below"),
        (EvaluationTable(10_000, 10_000, 0, 0), "sum of the evaluations"),
    ],
)
def test_evaluation_can_veto_and_training_returns_to_the_published_model(table, expected):
    state = run_app(create_grid(table, a=9, b=9))
    assert expected in state.last_round.rejection
    assert state.version == 0
    assert_states_equal(state.candidate, WEIGHTS)


@pytest.mark.parametrize(("min_evaluated_count", "expected_version"), [(None, 1), (20, 0)])
def test_sites_without_labels_publish_unless_min_scored_is_set(
    min_evaluated_count, expected_version
):
    noise_only = EvaluationTable(3, -2, 4, 1, noise_variance=9)
    state = run_app(create_grid(noise_only, a=9, b=9), min_evaluated_count=min_evaluated_count)
    assert state.version == expected_version
    assert state.last_round.accuracy is None
    assert_states_equal(state.candidate, compute_expected_weights([2, 2, 2]))
