"""The memory that a simulation needs beside its faces, for a number of clients.

python -m benchmarks.simulation_memory CLIENTS [KEY=VALUE]...

The faces are blank, and each is an image of its own. Run it once for each number of clients.
"""

import resource
from typing import Annotated

import numpy as np
import psutil
import typer

from benchmarks.reporting import get_rss_mib, print_row
from fedmask.config.loader import load_config
from fedmask.data.face_crops import FaceCrops
from fedmask.training.acceleration import retain_freed_memory
from fedmask.vision.crops import STORED_CROP_SIZE
from fedmask.vision.labels import Label
from fedmask_server.federation.initialization import create_starting_model
from fedmask_server.federation.state import ServerState
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.federation.partitioning import partition_faces
from fedmask_simulation.federation.runner import run_federation


def main(
    clients: int,
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
    faces_per_client: int = 4,
) -> None:
    """Print the resident memory with the faces loaded, and how far its peak rises above that."""
    defaults = [f"clients={clients}", "rounds=2", "model.size=32", "device=cpu"]
    config = load_config(SimulationConfig, "simulate", [*defaults, *(overrides or [])])
    retain_freed_memory()
    indices = np.arange(clients * faces_per_client)
    crops = np.full((len(indices), STORED_CROP_SIZE, STORED_CROP_SIZE, 3), 128, np.uint8)
    faces = FaceCrops(crops, indices % len(Label), indices)
    initial_mib = get_rss_mib(psutil.Process())
    initial_state = ServerState.from_model(create_starting_model(config))
    run_federation(initial_state, partition_faces(faces, config), config)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 2**10
    print_row(f"{clients} clients", f"{initial_mib} MiB", f"+{peak_mib - initial_mib} MiB")


if __name__ == "__main__":
    typer.run(main)
