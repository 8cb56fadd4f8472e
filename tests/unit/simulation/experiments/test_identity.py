from dataclasses import replace

import torch

from fedmask.config.plugins import use_plugin_directory
from fedmask.training.provenance import describe_run
from fedmask_simulation.experiments.identity import compute_result_identity, resolve_run_directory
from fedmask_simulation.experiments.sweeps import plan_sweep
from tests.helpers.crops import make_colored_crops

CONFIG = plan_sweep([]).runs[0].config
# What release 1e885b4 computes for the default settings.
STORED_DIRECTORY_DIGEST = "13df006f"
STORED_IDENTITY = "93dda40c6551ac897ce2d39eef63b4cf0c46931a1f468a8554773431bd1d74f2"


def compute_identity(validation_faces=None, **changes):
    provenance = describe_run([], replace(CONFIG, **changes), torch.device("cpu"))
    return compute_result_identity(provenance, validation_faces)


def test_identity_ignores_how_a_run_executes():
    assert compute_identity() == STORED_IDENTITY
    assert compute_identity(engine="ray", worker_count=3, compile=True) == STORED_IDENTITY


def test_identity_covers_settings_and_validation_labels():
    assert compute_identity(seed=1) != STORED_IDENTITY
    assert compute_identity(make_colored_crops(2)) != compute_identity(make_colored_crops(3))


def test_identity_covers_plugin_code(tmp_path):
    with use_plugin_directory(tmp_path):
        (tmp_path / "plugin.py").write_text("WIDTH = 1")
        original_identity = compute_identity()
        (tmp_path / "plugin.py").write_text("WIDTH = 2")
        assert compute_identity() != original_identity


def test_run_directory_has_a_safe_name(tmp_path):
    directory = resolve_run_directory(tmp_path, "My arm/ lr=0.1", CONFIG)
    assert directory == tmp_path / f"my-arm-lr=0.1-{STORED_DIRECTORY_DIGEST}"


def test_run_directory_is_reused_under_another_label(tmp_path):
    directory = resolve_run_directory(tmp_path, "first", CONFIG)
    directory.mkdir()
    assert resolve_run_directory(tmp_path, "second", CONFIG) == directory
    assert resolve_run_directory(tmp_path, "first", replace(CONFIG, seed=1)) != directory


def test_identity_covers_the_gates_and_the_privacy_mode():
    assert compute_identity(gates=True) != STORED_IDENTITY
    assert compute_identity(privacy={"mode": "dp_adapter"}) != STORED_IDENTITY
