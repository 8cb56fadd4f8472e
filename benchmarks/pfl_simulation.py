"""A federation on pfl-research. `benchmarks.simulation` runs one process of it on each core.

pfl averages only the parameters, so each process keeps its own batch normalization statistics.
"""

import asyncio
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import typer
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm.base import NNAlgorithmParams
from pfl.algorithm.federated_averaging import FederatedAveraging
from pfl.callback.central_evaluation import CentralEvaluationCallback
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.pytorch import PyTorchDataDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam.base import HyperParam, NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics, Weighted
from pfl.model.pytorch import PyTorchModel
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks.peer_workload import (
    EVALUATION_BATCH_SIZE,
    RoundLog,
    Workload,
    compute_learning_rate,
)
from fedmask.models.factory import build_network


class PflNetwork(nn.Module):
    """A classifier with the two methods that pfl calls."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def loss(self, bgr: Tensor, labels: Tensor) -> Tensor:
        """Return the training loss of a batch."""
        return cross_entropy(self.network.train()(bgr), labels)

    @torch.no_grad()
    def metrics(self, bgr: Tensor, labels: Tensor) -> dict[str, Any]:
        """Return the accuracy on a batch."""
        correct_count = int((self.network.eval()(bgr).argmax(1) == labels).sum())
        return {"accuracy": Weighted(correct_count, len(labels))}


class TrainingOnlyAveraging(FederatedAveraging):  # type: ignore[misc]
    """Omits pfl's evaluation of each client in the first round, which no other simulator does."""

    def get_next_central_contexts(self, *arguments: Any) -> Any:
        """Return pfl's contexts, without evaluation."""
        contexts, model, metrics = super().get_next_central_contexts(*arguments)
        return contexts and tuple(replace(c, do_evaluation=False) for c in contexts), model, metrics


class RoundCallback(CentralEvaluationCallback, HyperParam):  # type: ignore[misc]
    """Evaluates and logs each round on all processes. It is also the clients' learning rate."""

    def __init__(self, workload: Workload, log: RoundLog | None) -> None:
        super().__init__(
            PyTorchDataDataset(workload.validation_set),
            NNEvalHyperParams(local_batch_size=EVALUATION_BATCH_SIZE),
        )
        self._config = workload.config
        self._log = log
        self._round_number = 1

    def value(self) -> float:
        """Return the learning rate of the current round."""
        config = self._config
        return compute_learning_rate(config.learning_rate, self._round_number, config.rounds)

    def on_train_begin(self, **_: Any) -> Any:
        """Omit the evaluation of the initial weights."""
        return Metrics()

    def after_central_iteration(self, *arguments: Any, **_: Any) -> Any:
        """Evaluate, and advance the learning rate."""
        # pfl would skip its iteration 0.
        should_stop, metrics = super().after_central_iteration(
            *arguments, central_iteration=self._round_number
        )
        self._round_number += 1
        if self._log:
            values = metrics.to_simple_dict(to_lowercase=True)
            self._log.record_round(values["central val | accuracy"])
        return should_stop, metrics


def create_user_dataset(workload: Workload, client_index: int) -> Any:
    """Return a client's shuffled faces. Like fedmask, it omits a last, short batch."""
    dataset = workload.create_training_set(client_index)
    drop_last = len(dataset) > workload.config.batch_size
    return PyTorchDataDataset(dataset, shuffle=True, drop_last=drop_last)


def main(
    training_root: Path, validation_root: Path, output_directory: Path, overrides: list[str]
) -> None:
    """Run this process's part of each round."""
    torch.set_num_threads(1)
    asyncio.set_event_loop(asyncio.new_event_loop())  # pfl expects Python 3.12 to create one.
    workload = Workload.load(training_root, validation_root, overrides)
    config = workload.config
    network = PflNetwork(build_network(config.model, seed=config.seed))
    model = PyTorchModel(
        network,
        local_optimizer_create=partial(torch.optim.AdamW, weight_decay=config.weight_decay),
        central_optimizer=torch.optim.SGD(network.parameters(), lr=1),
    )
    sampler = get_user_sampler("minimize_reuse", list(range(config.client_count)))
    clients = FederatedDataset(partial(create_user_dataset, workload), sampler)
    is_first_process = os.environ.get("RANK", "0") == "0"
    callback = RoundCallback(workload, RoundLog(output_directory) if is_first_process else None)
    TrainingOnlyAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=config.rounds,
            evaluation_frequency=1,
            train_cohort_size=config.client_count,
            val_cohort_size=0,
        ),
        SimulatedBackend(clients, clients, postprocessors=[WeightByDatapoints()]),
        model,
        NNTrainHyperParams(
            local_num_epochs=1, local_learning_rate=callback, local_batch_size=config.batch_size
        ),
        callbacks=[callback],
    )


if __name__ == "__main__":
    typer.run(main)
