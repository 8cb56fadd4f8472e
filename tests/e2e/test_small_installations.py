"""The commands of each dependency group work without the other packages."""

import json
import shutil
import subprocess
from fractions import Fraction

import pytest

from fedmask import Label
from fedmask.vision.video import VideoFrame, VideoWriter
from fedmask_client.storage.directory import SiteDirectory
from tests.helpers.rtsp import FPS, generate_walking_frames
from tests.helpers.site import get_total_counts
from tests.helpers.small_installation import (
    PYPROJECT,
    create_small_environment,
    list_group_requirements,
)
from tests.helpers.waiting import wait_until

RUN_COMMANDS = """
import json, sys
from fedmask.cli.main import run_cli
print([run_cli(command.split()) for command in sys.argv[1:]])
"""


def run_commands(python, directory, *commands):
    """Run `commands` in one process, and return their exit statuses and standard error."""
    arguments = [python, "-c", RUN_COMMANDS, *commands]
    result = subprocess.run(arguments, cwd=directory, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1]), result.stderr


def write_walking_video(path):
    frames = list(generate_walking_frames([Label.mask]))
    with VideoWriter(path, Fraction(FPS)) as writer:
        for index, bgr in enumerate(frames):
            writer.write(VideoFrame(bgr, index / FPS))


def test_groups_repeat_the_version_ranges_of_the_dependencies():
    assert set(list_group_requirements("cameras")) < set(PYPROJECT["project"]["dependencies"])


def test_detect_group(sample_directory, tmp_path):
    python = create_small_environment(tmp_path / "venv", "detect")
    (tmp_path / "data").mkdir()
    for path in sample_directory.glob("crowd-000.*"):
        shutil.copy(path, tmp_path / "data")
    statuses, stderr = run_commands(
        python,
        tmp_path,
        "--help",
        "detect data/crowd-000.jpg --out results side=640",
        "evaluate data",
        "data check data",
        "train data --out run",
    )
    assert statuses == [0, 0, 0, 0, 1], stderr
    assert "requires the Python package torch" in stderr


@pytest.mark.slow
def test_cameras_group(sample_directory, tmp_path):
    python = create_small_environment(tmp_path / "venv", "cameras")
    write_walking_video(tmp_path / "clip.mp4")
    statuses, stderr = run_commands(
        python,
        tmp_path,
        "count clip.mp4",
        "client add-camera site clip.mp4",
        f"client add-data site {sample_directory}",
        "client doctor site",
        "client report site",
        "client pin-model site shipped",
        "client export-data site --out exported",
        "client health site",
        "client join any.invite site",
    )
    assert statuses == [0, 0, 0, 0, 0, 0, 0, 1, 1], stderr
    assert "cannot join a federation" in stderr

    site = SiteDirectory(tmp_path / "site")
    arguments = [python, "-m", "fedmask", "client", "run", "site"]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: sum(get_total_counts(site).values()) == 1)
            statuses, stderr = run_commands(
                python, tmp_path, "client health site", "client status site"
            )
            assert statuses == [0, 0], stderr
            assert "Watching cameras only" in site.get_run_status().activity
        finally:
            process.terminate()
        assert "Traceback" not in process.communicate()[1]
