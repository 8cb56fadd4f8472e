import numpy as np

from fedmask.models.serialization import ModelFile
from fedmask_server.federation.state import ServerState
from fedmask_simulation.experiments.checkpoints import RunCheckpoint
from tests.helpers.assertions import assert_states_equal
from tests.helpers.simulation import load_simulation_config, make_round_metrics, make_round_record


def test_checkpoint_round_trip_and_stored_names(tmp_path):
    state = ServerState(
        model_config=load_simulation_config().model,
        candidate={"weight": np.float32([1])},
        published={"weight": np.float32([2])},
        version=1,
        strategy_state={"m_t/weight": np.float32([3])},
        last_round=make_round_record(2),
    )
    history = [make_round_metrics(1), make_round_metrics(2, dev={"accuracy": 0.5})]
    path = tmp_path / "checkpoint.safetensors"
    RunCheckpoint(state, {"a": b"\x00\xff"}, history).to_model_file().save(path)

    file = ModelFile.load(path)
    assert list(file.provenance) == ["version", "last", "history"]
    assert list(file.state) == [
        "candidate/weight",
        "context/a",
        "published/weight",
        "velocity/m_t/weight",
    ]
    restored = RunCheckpoint.from_model_file(file, path)
    assert restored.client_contexts == {"a": b"\x00\xff"}
    assert restored.history == history
    assert restored.state.version == 1
    assert restored.state.last_round == state.last_round
    assert_states_equal(restored.state.candidate, state.candidate)
    assert_states_equal(restored.state.published, state.published)
    assert_states_equal(restored.state.strategy_state, state.strategy_state)
