import pytest

from fedmask.common.errors import ConfigError
from fedmask.config.plugins import use_plugin_directory
from fedmask.federation.messages import AggregationMode
from fedmask_simulation.experiments.sweeps import plan_sweep
from tests.helpers.config import load_training_config


@pytest.fixture
def plan_experiment(tmp_path):
    def plan(yaml_text, *overrides):
        (tmp_path / "experiment").mkdir()
        (tmp_path / "experiment/custom.yaml").write_text(yaml_text)
        with use_plugin_directory(tmp_path):
            return plan_sweep(["experiment=custom", *overrides])

    return plan


def test_no_sweep_gives_a_single_run():
    sweep = plan_sweep([])
    (run,) = sweep.runs
    assert sweep.is_single_run
    assert run.label == "Federated seed=0"
    assert run.curve_name == "Federated"


def test_runs_are_ordered_by_seed_which_is_not_part_of_the_variant():
    sweep = plan_sweep(["clients=2,3", "seed=1,0"])
    assert not sweep.is_single_run
    assert [(run.config.seed, run.config.client_count, run.variant) for run in sweep.runs] == [
        (0, 2, "clients=2"),
        (0, 3, "clients=3"),
        (1, 2, "clients=2"),
        (1, 3, "clients=3"),
    ]


def test_command_line_overrides_arm_which_overrides_experiment(plan_experiment):
    sweep = plan_experiment(
        "{title: T, about: A, settings: [rounds=2, epochs=2, clients=2],"
        " arms: {Only: [epochs=3, clients=3]}}",
        "clients=4",
    )
    (run,) = sweep.runs
    assert (run.config.rounds, run.config.epochs, run.config.client_count) == (2, 3, 4)
    assert not sweep.is_single_run


def test_invalid_experiment_yaml_names_the_file(plan_experiment):
    with pytest.raises(ConfigError, match=r"custom\.yaml"):
        plan_experiment("title: [")


@pytest.mark.parametrize("overrides", [["participants=10", "redraw=true"], ["redraw=true"]])
def test_full_participation_equals_the_default_config(overrides):
    assert plan_sweep(overrides).runs[0].config == plan_sweep([]).runs[0].config


def test_source_split_keeps_its_participant_count():
    assert plan_sweep(["split=source", "participants=11"]).runs[0].config.participant_count == 11


def test_central_split_disables_federated_settings():
    config = (
        plan_sweep(["split=central", "dropout=0.5", "summation=masked", "cap=9"]).runs[0].config
    )
    assert config.client_count == 1
    assert config.dropout_probability == 0
    assert config.max_examples is None
    assert config.aggregation_mode is AggregationMode.CLEAR
    assert config.strategy["target"] == "flwr.serverapp.strategy.FedAvg"
    assert config.keep_optimizer_state


def test_detection_model_uses_its_recipe():
    config = plan_sweep(["model=drfl"]).runs[0].config
    recipe = load_training_config("model=drfl")
    assert config.batch_size == recipe.batch_size
    assert config.augment == recipe.augment != plan_sweep([]).runs[0].config.augment


def test_adapter_mode_has_a_deployments_defaults():
    full_model, adapter = plan_sweep(["privacy.mode=full_model,dp_adapter", "lr=0.1"]).runs
    assert (full_model.config.start, full_model.config.gates) == ("scratch", False)
    assert (adapter.config.start, adapter.config.gates, adapter.config.epsilon) == (None, True, 8)


@pytest.mark.parametrize("overrides", [["privacy.mode=dp_adapter", "lr=0.1"], ["steps=3"]])
def test_setting_of_the_other_mode_is_rejected(overrides):
    with pytest.raises(ConfigError, match=r"has no effect with privacy\.mode"):
        plan_sweep(overrides)


def test_arms_are_selected_by_number():
    runs = plan_sweep(["experiment=gap", "arms=3,1"]).runs
    assert [run.arm for run in runs] == ["A client per source", "Central training"]
    with pytest.raises(ConfigError, match=r"choose from 1 \(Central training\)"):
        plan_sweep(["experiment=gap", "arms=0"])


def test_variant_shows_a_setting_of_the_arm_that_the_user_has_replaced():
    (run,) = plan_sweep(["experiment=participation", "arms=4", "participants=3"]).runs
    assert run.curve_name == "A lone client: participants=3"
