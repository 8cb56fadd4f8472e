"""The accuracy cost of 8-bit quantization, and the upload size with the default width.

python -m benchmarks.quantization_bits DATA VAL [KEY=VALUE]...
"""

from pathlib import Path
from typing import Annotated, NamedTuple

import torch
import typer

from benchmarks.datasets import load_evaluation_crops, load_training_crops
from benchmarks.reporting import compute_standard_error
from fedmask.config.loader import load_config
from fedmask_client.models.local_trainer import LocalTrainer
from fedmask_server.federation.initialization import create_starting_model
from fedmask_server.federation.state import ServerState
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.federation.partitioning import partition_faces
from fedmask_simulation.federation.runner import run_federation


class RunResult(NamedTuple):
    """The final validation accuracy, and the mean upload of a client in the last round."""

    accuracy_percent: float
    bytes_per_parameter: float


def main(
    training_root: Path,
    validation_root: Path,
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
    seeds: int = 3,
) -> None:
    """Simulate one federation with 32 bits and one with 8 for each seed, and compare them."""
    training_faces = load_training_crops(training_root)
    validation_faces = load_evaluation_crops(validation_root)
    trainer = LocalTrainer(torch.device("cpu"))

    def run_simulation(*run_overrides: str) -> RunResult:
        config = load_config(SimulationConfig, "simulate", [*(overrides or []), *run_overrides])
        partitions = partition_faces(training_faces, config)
        initial_state = ServerState.from_model(create_starting_model(config))
        state = run_federation(initial_state, partitions, config)
        assert state.last_round
        is_correct = trainer.compute_correct_mask(
            state.model_config, state.candidate, validation_faces
        )
        parameter_count = sum(array.size for array in state.candidate.values())
        bytes_per_client = state.last_round.uploaded_bytes / len(partitions)
        return RunResult(100 * float(is_correct.mean()), bytes_per_client / parameter_count)

    upload_size = run_simulation("rounds=2", "epochs=0", "summation=masked").bytes_per_parameter
    print(f"Bytes per parameter, client and round, with keys and evaluation: {upload_size:.3f}")

    accuracy_costs = []
    for seed in range(seeds):
        accuracy_32 = run_simulation(f"seed={seed}", "bits=32").accuracy_percent
        accuracy_8 = run_simulation(f"seed={seed}", "bits=8").accuracy_percent
        accuracy_costs.append(accuracy_32 - accuracy_8)
        print(f"Seed {seed}: {accuracy_32:.2f}% with 32 bits, {accuracy_8:.2f}% with 8", flush=True)
    mean_cost = sum(accuracy_costs) / seeds
    standard_error = compute_standard_error(accuracy_costs)
    print(f"8 bits cost {mean_cost:+.2f} points, with a standard error of {standard_error:.2f}")


if __name__ == "__main__":
    typer.run(main)
