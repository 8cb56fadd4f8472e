"""The resident memory of a site's training process, while tracks, labels and versions arrive.

python -m benchmarks.trainer_memory FACES OUT
"""

import json
import multiprocessing
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import typer

from benchmarks.reporting import get_rss_mib
from fedmask.common.arrays import ImageArray
from fedmask.common.filesystem import list_files
from fedmask.vision.crops import STORED_CROP_SIZE
from fedmask.vision.images import read_image, resize_image
from fedmask.vision.labels import Label
from fedmask_client.federation.worker import run_training_worker
from fedmask_client.models.prediction import CropPredictor
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.live_model import SHIPPED_MODEL
from tests.helpers.deployment import set_state_home
from tests.helpers.model_selection import add_camera, add_tracks, publish_model, shift_logit

_CAMERA = "gate"
_INITIAL_TRACK_COUNT = 120
_PERIOD_SECONDS = 300
_BATCHES_PER_PERIOD = 8
_BATCH_INTERVAL_SECONDS = 5
_TRACKS_PER_BATCH = 3


def generate_crops(directory: Path) -> Iterator[ImageArray]:
    """Yield the images below `directory` as crops, endlessly and in a seeded random order."""
    paths = list_files(directory)
    rng = np.random.default_rng(0)
    while True:
        for index in rng.permutation(len(paths)):
            yield resize_image(read_image(paths[index]), (STORED_CROP_SIZE, STORED_CROP_SIZE))


def add_track_batch(site: SiteDirectory, crops: Iterator[ImageArray], track_count: int) -> None:
    """Add `track_count` pending tracks, and as many with the shipped classifier's labels."""
    add_tracks(site, _CAMERA, list(islice(crops, track_count)))
    labeled_crops = np.stack(list(islice(crops, track_count)))
    predictor = CropPredictor(site.open_model_store())
    labels = predictor.predict_probabilities(SHIPPED_MODEL, labeled_crops).argmax(axis=1)
    add_tracks(site, _CAMERA, list(labeled_crops), labels.tolist())


def main(faces: Path, output_directory: Path, minutes: float = 60) -> None:
    """Publish a version and label tracks every 5 minutes, and print the memory after each period.

    FACES is a directory of face images. The pause in each period triggers fine-tuning.
    """
    set_state_home(output_directory)
    site = SiteDirectory.create(output_directory / "site")
    crops = generate_crops(faces)
    add_camera(site, _CAMERA)
    add_track_batch(site, crops, _INITIAL_TRACK_COUNT)
    worker = multiprocessing.get_context("spawn").Process(
        target=run_training_worker, args=(site.path, ["threads=1"]), daemon=True
    )
    worker.start()
    process = psutil.Process(worker.pid)
    start_time = time.monotonic()
    for period in range(1, round(60 * minutes / _PERIOD_SECONDS) + 1):
        publish_model(site, period, shift_logit(Label.mask, 0.001 * period))
        for _ in range(_BATCHES_PER_PERIOD):
            add_track_batch(site, crops, _TRACKS_PER_BATCH)
            time.sleep(_BATCH_INTERVAL_SECONDS)
        time.sleep(max(start_time + period * _PERIOD_SECONDS - time.monotonic(), 0))
        tuned_model = site.live_model.get_tuned_model()
        memory = process.memory_info()
        sample = {
            "minute": round((time.monotonic() - start_time) / 60),
            "rss_mib": get_rss_mib(process),
            # The kernel drops the libraries' pages at will, which changes `rss_mib` but not this.
            "private_mib": (memory.rss - memory.shared) // 2**20,
            "cpu_seconds": round(process.cpu_times().user),
            "tuned_model": tuned_model and str(tuned_model.sha256)[:8],
        }
        print(json.dumps(sample), flush=True)


if __name__ == "__main__":
    typer.run(main)
