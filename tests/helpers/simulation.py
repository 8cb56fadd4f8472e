"""Settings, records and output readers for tests of simulations."""

import csv
import json
from dataclasses import replace

from fedmask.config.loader import load_config
from fedmask.models.serialization import ModelFile
from fedmask_server.federation.round_record import RoundRecord
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.experiments.records import RoundMetrics, RunRecord
from fedmask_simulation.experiments.sweeps import Run
from tests.helpers.config import TINY_CLASSIFIER


def load_simulation_config(*overrides):
    """Load the settings of `fedmask simulate`, with a tiny classifier and small batches."""
    return load_config(SimulationConfig, "simulate", [*TINY_CLASSIFIER, "batch_size=8", *overrides])


def make_run(arm="Federated", swept_values=None, **config_changes):
    """Build a planned run. `swept_values` only name it; `config_changes` are by field name."""
    return Run(arm, swept_values or {}, replace(load_simulation_config(), **config_changes))


def make_round_record(round_number, accuracy=None):
    """Build a server's record of a round with three participants."""
    return RoundRecord(
        round_number=round_number,
        participants=["a", "b", "c"],
        dropouts={},
        mean_weight=1,
        evaluated_count=10,
        accuracy=accuracy,
        published_accuracy=None,
        is_published=False,
        before_sha256="0" * 64,
        after_sha256="1" * 64,
        uploaded_bytes=1000,
        duration_seconds=0.5,
    )


def make_round_metrics(round_number=1, holdout_accuracy=None, **reports):
    """Build the metrics of a round with three participants. `reports` are `dev` and `val`."""
    return RoundMetrics(
        round_number=round_number,
        dropouts={},
        holdout_accuracy=holdout_accuracy,
        uploaded_bytes=1000,
        duration_seconds=0.5,
        participant_count=3,
        **reports,
    )


def make_run_record(dev_accuracies, *, settings=None, **dev_metrics):
    """Build a record with a round for each of `dev_accuracies`, and constant `dev_metrics`."""
    history = [
        make_round_metrics(number, dev={"accuracy": accuracy, **dev_metrics})
        for number, accuracy in enumerate(dev_accuracies, 1)
    ]
    return RunRecord(
        identity="0" * 64,
        data={"pictures": 30, "faces": 240, "labels_sha256": "ab" * 32},
        settings=settings or {},
        architecture={"kind": "srnet"},
        hardware="cpu",
        class_counts={name: [1, 2, 0] for name in "abcd"},
        history=history,
    )


def read_csv(path):
    """Read a CSV file as a list of dicts."""
    return list(csv.DictReader(path.read_text().splitlines()))


def read_metrics(run_directory):
    """Read a run's `metrics.json`."""
    return json.loads((run_directory / "metrics.json").read_text())


def load_weights(run_directory):
    """Load the weights of a run's model."""
    return ModelFile.load(run_directory / "model.safetensors").state
