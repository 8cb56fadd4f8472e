import random

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp.strategy import FedAdam, FedAvg, FedAvgM, QFedAvg

from fedmask.common.errors import ConfigError
from fedmask.flower.strategies import ClientResult, StrategyAdapter
from tests.helpers.assertions import assert_states_equal

PARAMETERS = {"w": np.zeros(2, np.float32)}
CLIENT_NAMES = {node_id: f"client-{node_id}" for node_id in range(2, 12)}


def configure(strategy, round_number=1, *, seed=0, client_names=CLIENT_NAMES):
    adapter = StrategyAdapter(strategy, "test", seed)
    return adapter.configure_round(round_number, PARAMETERS, {}, client_names, {"lr": 0.5})


def create_strategy(configure_train, **options):
    """Return a FedAvg whose `configure_train` is a function of the arrays, config and grid."""
    strategy = FedAvg(**options)
    strategy.configure_train = lambda _, *arguments: configure_train(*arguments)
    return strategy


def create_message(node_id, message_type="train", **records):
    return Message(RecordDict(records), dst_node_id=node_id, message_type=message_type)


def run_step(adapter, round_number, parameters, strategy_state):
    adapter.configure_round(round_number, parameters, strategy_state, CLIENT_NAMES, {})
    trained = {name: array + 1 for name, array in parameters.items()}
    return adapter.aggregate_results(round_number, parameters, [ClientResult(2, trained, 1, None)])


@pytest.mark.parametrize(
    ("create_strategy", "state_keys"),
    [(lambda: FedAvgM(server_momentum=0.5), {"momentum_vector/w"}), (FedAdam, {"m_t/w", "v_t/w"})],
)
def test_step_depends_only_on_the_explicit_state(create_strategy, state_keys):
    adapter = StrategyAdapter(create_strategy(), "test")
    first = run_step(adapter, 1, PARAMETERS, {})
    assert first.strategy_state.keys() == state_keys
    second = run_step(adapter, 2, *first)

    resumed = run_step(StrategyAdapter(create_strategy(), "test"), 2, *first)
    assert_states_equal(resumed.parameters, second.parameters)
    rolled_back = run_step(adapter, 1, PARAMETERS, {})
    assert_states_equal(rolled_back.parameters, first.parameters)


def test_fraction_train_samples_by_seed_and_round_and_restores_the_global_generator():
    state = random.getstate()
    samples = [
        frozenset(configure(FedAvg(fraction_train=0.5), round_number, seed=seed).node_ids)
        for round_number, seed in [(1, 0), (1, 0), (2, 0), (1, 1)]
    ]
    assert {len(sample) for sample in samples} == {5}
    assert samples[0] == samples[1]
    assert len(set(samples)) == 3
    assert random.getstate() == state


def test_single_client_does_not_wait_for_flowers_default_minimum():
    assert configure(FedAvg(), client_names={7: "only"}) == ({7}, {})


def test_strategy_without_messages_keeps_its_config_and_fraction():
    def halve_learning_rate(arrays, config, grid):
        config["lr"] /= 2
        return []

    instructions = configure(create_strategy(halve_learning_rate, fraction_train=0.3))
    assert len(instructions.node_ids) == 3
    assert instructions.changes == {"lr": 0.25}


def test_strategy_selects_clients_by_name():
    def select_client(arrays, config, grid):
        nodes = [node for node in grid.get_nodes() if node.name == "client-4"]
        return [create_message(node.node_id, arrays=arrays) for node in nodes]

    assert configure(create_strategy(select_client)) == ({4}, {})


@pytest.mark.parametrize(
    ("configure_train", "message"),
    [
        (lambda *_: [create_message(99)], "node 99"),
        (lambda *_: [create_message(2), create_message(2)], "several messages"),
        (lambda *_: [create_message(2, "query")], "'query'"),
        (lambda *_: [create_message(2, control=ArrayRecord([np.ones(2)]))], "record 'control'"),
        (
            lambda *_: [create_message(i, config=ConfigRecord({"lr": i / 10})) for i in (2, 3)],
            r"config\['lr'\] differs",
        ),
        (lambda _, __, grid: grid.send_and_receive([]), "send_and_receive"),
    ],
)
def test_unsupported_instruction_is_rejected_by_name(configure_train, message):
    with pytest.raises(ConfigError, match=f"^strategy test: .*{message}"):
        configure(create_strategy(configure_train))


class EvaluatingStrategy(FedAvg):
    def aggregate_evaluate(self, server_round, replies):
        return None


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        (object(), "not a subclass of FedAvg"),
        (FedAvg(fraction_train=0), "fraction_train=0"),
        (FedAvg(fraction_evaluate=0.5), "fraction_evaluate=0.5"),
        (FedAvg(min_available_nodes=11), "min_available_nodes=11"),
        (EvaluatingStrategy(), "aggregate_evaluate"),
    ],
)
def test_unsupported_option_is_rejected_by_name(strategy, message):
    with pytest.raises(ConfigError, match=message):
        configure(strategy)


def test_qfedavg_follows_its_formula():
    adapter = StrategyAdapter(QFedAvg(client_learning_rate=1, q=1), "test")
    adapter.configure_round(1, PARAMETERS, {}, CLIENT_NAMES, {})
    results = [
        ClientResult(2, {"w": np.float32([1, 0])}, 1, 3.0),
        ClientResult(3, {"w": np.float32([0, 1])}, 1, 1.0),
    ]
    step = adapter.aggregate_results(1, PARAMETERS, results)
    assert step.parameters["w"] == pytest.approx([3 / 6, 1 / 6])


def test_result_without_a_parameter_is_rejected():
    strategy = FedAvg()
    strategy.aggregate_train = lambda *_: (ArrayRecord([np.ones(2)]), None)
    with pytest.raises(ConfigError, match="no array w of shape"):
        run_step(StrategyAdapter(strategy, "test"), 1, PARAMETERS, {})
