"""A federation written after Flower's PyTorch template, on Ray. `benchmarks.simulation` runs it."""

from pathlib import Path
from typing import Any

import numpy as np
import typer
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.peer_workload import (
    CropDataset,
    RoundLog,
    Workload,
    compute_learning_rate,
    measure_accuracy,
    train_epoch,
)
from fedmask.common.schema import parse_as, to_json
from fedmask.models.config import SrnetConfig
from fedmask.models.factory import build_network

client_app = ClientApp()


@client_app.train()
def train_client(message: Message, context: Context) -> Message:
    """Train the received weights for one epoch on this node's partition."""
    content: Any = message.content  # Flower types each record value as a union of all scalars.
    config = content["config"]
    model_config = parse_as(SrnetConfig, config["model"], "model")
    network = build_network(model_config)
    network.load_state_dict(content["arrays"].to_torch_state_dict())

    partition = np.load(Path(config["directory"], f"{context.node_config['partition-id']}.npz"))
    dataset = CropDataset(partition["crops"], partition["labels"], model_config.size, augment=True)
    train_epoch(
        network,
        dataset,
        batch_size=config["batch-size"],
        learning_rate=compute_learning_rate(config["lr"], config["server-round"], config["rounds"]),
        weight_decay=config["weight-decay"],
    )
    metrics = MetricRecord({"num-examples": len(dataset)})
    reply = RecordDict({"arrays": ArrayRecord(network.state_dict()), "metrics": metrics})
    return Message(reply, reply_to=message)


def create_server_app(workload: Workload, output_directory: Path) -> ServerApp:
    """Create a FedAvg server that writes each round's validation accuracy to `metrics.json`."""
    config = workload.config
    network = build_network(config.model, seed=config.seed)
    log = RoundLog(output_directory)
    server_app = ServerApp()

    def evaluate_weights(round_number: int, arrays: ArrayRecord) -> MetricRecord | None:
        if not round_number:
            return None
        network.load_state_dict(arrays.to_torch_state_dict())
        accuracy = measure_accuracy(network, workload.validation_set)
        log.record_round(accuracy)
        return MetricRecord({"accuracy": accuracy})

    @server_app.main()
    def run_rounds(grid: Grid, _: Context) -> None:
        train_config = ConfigRecord(
            {
                "model": to_json(config.model),
                "directory": str(output_directory.absolute()),
                "batch-size": config.batch_size,
                "lr": config.learning_rate,
                "weight-decay": config.weight_decay,
                "rounds": config.rounds,
            }
        )
        strategy = FedAvg(
            fraction_evaluate=0,
            min_train_nodes=config.client_count,
            min_available_nodes=config.client_count,
        )
        arrays = ArrayRecord(network.state_dict())
        strategy.start(
            grid, arrays, config.rounds, train_config=train_config, evaluate_fn=evaluate_weights
        )

    return server_app


def main(
    training_root: Path, validation_root: Path, output_directory: Path, overrides: list[str]
) -> None:
    """Write each client's partition to a file, and run the simulation with one CPU per client."""
    workload = Workload.load(training_root, validation_root, overrides)
    output_directory.mkdir(parents=True)
    paths = [output_directory / f"{index}.npz" for index in range(len(workload.partitions))]
    for path, partition in zip(paths, workload.partitions, strict=True):
        faces = partition.training_faces
        np.savez(path, crops=faces.crops, labels=faces.label)
    run_simulation(
        create_server_app(workload, output_directory),
        client_app,
        workload.config.client_count,
        backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}},
    )
    for path in paths:
        path.unlink()


if __name__ == "__main__":
    typer.run(main)
