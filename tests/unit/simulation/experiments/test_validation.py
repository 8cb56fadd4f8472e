from dataclasses import replace

import pytest
import torch

from fedmask.common.errors import ConfigError
from fedmask.common.schema import to_dict
from fedmask.models.serialization import ModelFile
from fedmask.training.provenance import describe_run
from fedmask_simulation.experiments.sweeps import plan_sweep
from fedmask_simulation.experiments.validation import DataLeakageError, validate_sweep


def create_sweep(*changes_by_run, overrides=(), is_named_experiment=False):
    sweep = plan_sweep(overrides)
    (run,) = sweep.runs
    runs = [replace(run, config=replace(run.config, **changes)) for changes in changes_by_run]
    return replace(sweep, runs=runs, is_named_experiment=is_named_experiment)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"engine": "ray"}, "cannot be swept"),
        ({"target_accuracy": 0.9, "holdout_fraction": 0}, "target needs faces"),
        ({"aggregation_mode": "masked", "participant_count": 1}, "needs 2 clients"),
        ({"search_epochs": 1, "start": None}, "needs start=scratch"),
        ({"loss_hook": "missing.function"}, "has missing.py"),
        ({"epsilon": 8}, "needs a trained model"),
        ({"epsilon": 8, "public_fraction": 0.1, "teacher": "a.safetensors"}, "cannot be combined"),
    ],
)
def test_invalid_combination_in_a_later_run(changes, message):
    with pytest.raises(ConfigError, match=message):
        validate_sweep(create_sweep({}, changes), [])


@pytest.mark.parametrize(
    ("changes", "key"),
    [({"label_noise": 0.1}, "label_noise"), ({"worker_count": 2}, "workers")],
)
def test_classifier_only_setting_is_named_by_its_key(changes, key):
    with pytest.raises(ConfigError, match=f"^{key} works only with a classifier"):
        validate_sweep(create_sweep(changes, overrides=["model=drfl"]), [])


def test_data_leakage_is_detected_through_ancestors(tmp_path):
    path = tmp_path / "start.safetensors"
    sweep = create_sweep({"start": str(path)}, is_named_experiment=True)
    config = plan_sweep([]).runs[0].config

    def save_start_model(teacher_data):
        provenance = {"data": "other", "settings": {"teacher": {"data": teacher_data}}}
        ModelFile(config.model, {}, provenance).save(path)

    save_start_model("other")
    validate_sweep(sweep, [])

    save_start_model(to_dict(describe_run([], config, torch.device("cpu")).data))
    validate_sweep(replace(sweep, is_named_experiment=False), [])
    with pytest.raises(DataLeakageError):
        validate_sweep(sweep, [])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"start": "scratch"}, "only adapts a trained model"),
        ({"engine": "ray"}, "needs engine=local"),
        ({"teacher": "a.safetensors"}, "teacher has no effect"),
    ],
)
def test_setting_that_the_adapter_cannot_use(changes, message):
    with pytest.raises(ConfigError, match=message):
        validate_sweep(create_sweep(changes, overrides=["privacy.mode=dp_adapter"]), [])
