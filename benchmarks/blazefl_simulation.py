"""A federation on BlazeFL's recommended thread pool. `benchmarks.simulation` runs it.

BlazeFL advises free-threaded Python. With the GIL, its threads overlap only inside torch and PIL.
"""

import threading
from pathlib import Path
from typing import Any

import torch
import typer
from blazefl.contrib import FedAvgBaseServerHandler, FedAvgUplinkPackage
from blazefl.core import ThreadPoolClientTrainer, deserialize_model, serialize_model
from torch import nn

from benchmarks.peer_workload import (
    RoundLog,
    Workload,
    compute_learning_rate,
    measure_accuracy,
    train_epoch,
)
from fedmask.common.resources import get_cpu_count
from fedmask.models.config import ModelConfig
from fedmask.models.factory import build_network


class NetworkSelector:
    """BlazeFL's `ModelSelector`. Each thread builds its network once."""

    def __init__(self, config: ModelConfig, seed: int) -> None:
        self._config = config
        self._seed = seed
        self._thread_state = threading.local()

    def select_model(self, _model_name: str) -> nn.Module:
        """Return the calling thread's network."""
        if not hasattr(self._thread_state, "network"):
            self._thread_state.network = build_network(self._config, seed=self._seed)
        network: nn.Module = self._thread_state.network
        return network


class AdamClientTrainer(ThreadPoolClientTrainer):  # type: ignore[misc]
    """Trains one client on each core. BlazeFL's own FedAvg trainer has only SGD."""

    def __init__(self, workload: Workload, selector: NetworkSelector) -> None:
        self.num_parallels = get_cpu_count()
        self.device = "cpu"
        self.cache: list[Any] = []
        self.stop_event = threading.Event()
        self.learning_rate = workload.config.learning_rate
        self._workload = workload
        self._selector = selector

    def worker(
        self, client_index: int, _device: str, payload: Any, _stop_event: threading.Event
    ) -> Any:
        """Train one client for one epoch, and return its weights."""
        torch.set_num_threads(1)
        network = self._selector.select_model("")
        deserialize_model(network, payload.model_parameters)
        dataset = self._workload.create_training_set(client_index)
        train_epoch(
            network,
            dataset,
            batch_size=self._workload.config.batch_size,
            learning_rate=self.learning_rate,
            weight_decay=self._workload.config.weight_decay,
        )
        return FedAvgUplinkPackage(client_index, serialize_model(network), len(dataset))

    def uplink_package(self) -> list[Any]:
        """Return and forget the results of the round."""
        packages, self.cache = self.cache, []
        return packages


def main(
    training_root: Path, validation_root: Path, output_directory: Path, overrides: list[str]
) -> None:
    """Run the loop of BlazeFL's README, and evaluate after each round."""
    workload = Workload.load(training_root, validation_root, overrides)
    config = workload.config
    selector = NetworkSelector(config.model, config.seed)
    handler = FedAvgBaseServerHandler(
        selector,
        model_name="",
        dataset=None,
        global_round=config.rounds,
        num_clients=config.client_count,
        sample_ratio=1,
        device="cpu",
        batch_size=config.batch_size,
        seed=config.seed,
    )
    trainer = AdamClientTrainer(workload, selector)
    log = RoundLog(output_directory)
    while not handler.is_stopped():
        trainer.learning_rate = compute_learning_rate(
            config.learning_rate, handler.round + 1, config.rounds
        )
        trainer.local_process(handler.downlink_package(), handler.sample_clients())
        for package in trainer.uplink_package():
            handler.load(package)
        log.record_round(measure_accuracy(handler.model, workload.validation_set))


if __name__ == "__main__":
    typer.run(main)
