import shutil

import pytest

from fedmask.common.issues import IssueCollector
from fedmask.data.loader import read_dataset
from fedmask.training.jobs import MODEL_FILENAME, run_training_job
from tests.helpers.config import TINY_CLASSIFIER, load_training_config


@pytest.fixture(scope="session")
def two_source_directory(sample_directory, tmp_path_factory):
    """The sample, with its images alternately in the directories `a` and `b`."""
    root = tmp_path_factory.mktemp("sources")
    for index, image_path in enumerate(sorted(sample_directory.glob("*.jpg"))):
        directory = root / "ab"[index % 2]
        directory.mkdir(exist_ok=True)
        shutil.copy(image_path, directory)
        shutil.copy(image_path.with_suffix(".xml"), directory)
    return root


@pytest.fixture(scope="session")
def tiny_start_path(sample_directory, tmp_path_factory):
    """The file of a tiny classifier that has been trained briefly on the sample."""
    directory = tmp_path_factory.mktemp("start")
    overrides = ["epochs=6", "batch_size=16", "lr=0.01", "holdout=0", "augment.camera=0"]
    config = load_training_config(*TINY_CLASSIFIER, *overrides)
    run_training_job(read_dataset(sample_directory).images, directory, config, IssueCollector())
    return directory / MODEL_FILENAME


@pytest.fixture
def simulate(cli, sample_directory, tmp_path):
    """A function that runs `fedmask simulate --json` into `tmp_path / output_name`."""

    def run_simulation(*arguments, output_name="out", data=sample_directory, model=TINY_CLASSIFIER):
        return cli("simulate", data, "--out", tmp_path / output_name, "--json", *model, *arguments)

    return run_simulation
