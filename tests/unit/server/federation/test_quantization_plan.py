from dataclasses import replace

import pytest

from fedmask.config.loader import load_config
from fedmask.models.serialization import ModelFile
from fedmask_server.federation.aggregation import AttemptFailedError
from fedmask_server.federation.quantization_plan import plan_quantization
from fedmask_server.federation.state import ServerState
from fedmask_simulation.config import SimulationConfig
from tests.helpers.federation import MODEL_CONFIG, MODEL_STATE
from tests.helpers.server import load_server_config, make_round_record

STATE = ServerState.from_model(ModelFile(MODEL_CONFIG, MODEL_STATE, {}))


@pytest.fixture(scope="module")
def server_config():
    return load_server_config("privacy.mode=full_model")


@pytest.mark.parametrize(("client_count", "expected_bits"), [(3, 8), (21, 8), (22, 16), (1000, 16)])
def test_deployed_width_depends_on_the_cohort_size(server_config, client_count, expected_bits):
    plan = plan_quantization(server_config, STATE, client_count, learning_rate=1)
    assert plan.bits == expected_bits
    assert (plan.kernel_ranges is not None) == (expected_bits == 8)


def test_small_weights_need_more_bits():
    config = load_config(SimulationConfig, "simulate", ["cap=4096"])
    states = [
        replace(STATE, last_round=make_round_record(1, mean_weight=mean_weight))
        for mean_weight in (0.67, 0.45, 0.01)
    ]
    assert [plan_quantization(config, state, 10, 1).bits for state in states] == [8, 16, 32]


def test_kernel_ranges_follow_the_steps_that_a_deployed_site_takes(server_config):
    def compute_ranges(**changes):
        return plan_quantization(replace(server_config, **changes), STATE, 3, 0.5).kernel_ranges

    ranges = compute_ranges(max_examples=512, batch_size=32)
    assert (ranges.inner, ranges.other) == pytest.approx((2.895, 7), rel=1e-3)
    assert compute_ranges(max_examples=2048, batch_size=32) == ranges
    assert compute_ranges(batch_size=32, optimizer="adam").inner == ranges.other


def test_8_bits_are_rejected_if_a_client_would_have_no_level(server_config):
    config = replace(server_config, bits=8)
    assert plan_quantization(config, STATE, 127, 1).bits == 8
    with pytest.raises(AttemptFailedError, match="at most 127 sites, but 128 are selected"):
        plan_quantization(config, STATE, 128, 1)
