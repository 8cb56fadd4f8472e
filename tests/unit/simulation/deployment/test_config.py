import pytest

from fedmask.common.errors import FedmaskError
from fedmask.config.loader import load_config
from fedmask_client.config import SiteConfig
from fedmask_server.config import ServerConfig
from fedmask_simulation.deployment.config import Arm, plan_deployment


def test_plan_has_the_deployed_defaults():
    plan = plan_deployment(["experiment=deployment"])
    assert plan.site == load_config(SiteConfig, "client", ["device=auto"])
    assert plan.server == load_config(ServerConfig, "server")


def test_lists_take_multirun_syntax_and_prefixes_select_a_program():
    plan = plan_deployment(["seed=range(2,5)", "arm=alone", "labels=[7,9]", "server.steps=7"])
    config = plan.config
    assert (config.seeds, config.arms, config.label_counts) == ([2, 3, 4], [Arm.ALONE], [7, 9])
    assert plan.server.steps == 7


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("clients=2,10", "a deployment needs 3 sites"),
        ("scenario=fog", "'infrared'"),
        ("site.privacy.mode=full_model", "select a mode with arm="),
        ("seeds=1", "did you mean 'seed'"),
    ],
)
def test_invalid_setting(override, message):
    with pytest.raises(FedmaskError) as error:
        plan_deployment([override])
    assert message in f"{error.value.cause} {error.value.remedy}"
