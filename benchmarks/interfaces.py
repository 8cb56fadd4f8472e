"""Wall time of each command from a cold start, on a typical input and on about ten times that.

python -m benchmarks.interfaces VIDEO OUT

`site_page`, `many_sites`, `long_video` and `simulation` time the long-running commands.
"""

import time
from pathlib import Path

import numpy as np
import typer

from benchmarks.reporting import get_peak_child_rss_mib, print_row, time_command
from fedmask import MaskDetector
from fedmask.data.sample import read_portrait, write_sample
from fedmask.vision.images import resize_image, write_image
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.deployment import set_state_home

_DATASET_SIZES = (50, 500)


def time_detection(video: Path, output_directory: Path) -> None:
    """Time `detect` on one face, on a 4K crowd and on `video`, and `MaskDetector` on the crowd."""
    crowd = np.tile(resize_image(read_portrait(), (120, 135)), (16, 32, 1))
    crowd_path = output_directory / "crowd.jpg"
    portrait_path = output_directory / "portrait.jpg"
    write_image(crowd_path, crowd)
    write_image(portrait_path, read_portrait())

    detect = ["detect", "--out", output_directory / "detections"]
    time_command("`detect`, one image", *detect, portrait_path, repeat_count=5)
    time_command("`detect`, 4K with 512 faces", *detect, crowd_path, repeat_count=3)
    time_command("`detect`, the video", *detect, video)

    detector = MaskDetector()
    start_time = time.monotonic()
    face_count = len(detector(crowd))
    elapsed = time.monotonic() - start_time
    print_row(f"`MaskDetector`, that 4K image: {face_count} faces", f"{elapsed:.2f} s")


def time_dataset_commands(image_count: int, site_path: Path, output_directory: Path) -> None:
    """Time the commands that read a dataset, on `image_count` generated images."""
    dataset = output_directory / f"sample-{image_count}"
    write_sample(dataset, image_count, seed=image_count)
    size = f"{image_count} images"
    time_command(f"`detect`, {size}", "detect", dataset, "--out", output_directory / "detections")
    time_command(f"`evaluate`, {size}", "evaluate", dataset)
    time_command(f"`data check`, {size}", "data", "check", dataset)
    time_command(f"`client add-data`, {size}", "client", "add-data", site_path, dataset)


def time_deployment_commands(video: Path, site_path: Path, output_directory: Path) -> None:
    """Time the commands that set up and inspect a server and a site."""
    server_path = output_directory / "server"
    invite_path = output_directory / "invite"
    address = ["--host", "127.0.0.1", "--port", find_free_port()]
    time_command("`server init`", "server", "init", server_path, *address)
    time_command("`server invite`", "server", "invite", server_path, "gate", "--out", invite_path)
    time_command("`server status`", "server", "status", server_path, repeat_count=3)
    time_command("`client join`", "client", "join", invite_path, site_path)
    time_command("`client status`", "client", "status", site_path, repeat_count=3)
    time_command("`client add-camera`", "client", "add-camera", site_path, video)
    time_command("`client forget`", "client", "forget", site_path, "--all")


def main(video: Path, output_directory: Path) -> None:
    """Print a Markdown table row for each command."""
    set_state_home(output_directory)
    site_path = output_directory / "site"
    time_command("`--help`", "--help", repeat_count=5)
    time_detection(video, output_directory)
    for image_count in _DATASET_SIZES:
        time_dataset_commands(image_count, site_path, output_directory)
    time_command("`export`", "export", "srnet20", "--out", output_directory / "model.onnx")
    time_deployment_commands(video, site_path, output_directory)
    print(f"Peak memory: {get_peak_child_rss_mib()} MiB")


if __name__ == "__main__":
    typer.run(main)
