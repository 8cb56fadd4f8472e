"""`fedmask demo` as a process."""

import json
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from fedmask.models.serialization import ModelFile
from fedmask.vision.images import read_image
from fedmask_client.config import DEFAULT_EPSILON
from fedmask_simulation.demo.dataset import generate_demo_dataset
from fedmask_simulation.demo.measurement import compute_logits
from tests.helpers.waiting import wait_until
from tests.helpers.wheel import install_wheel

TRACED_SYSTEM_CALLS = "connect,sendto,sendmsg,sendmmsg,bind,openat"


def list_dependency_directories():
    """List this interpreter's package directories, including those that `.pth` files add."""
    linked_directories = [path for path in sys.path if Path(path).name == "site-packages"]
    return list(dict.fromkeys([*site.getsitepackages(), *linked_directories]))


def assert_results_are_complete(output_directory, stdout):
    assert "no benchmark" in stdout
    for name in ("annotated.jpg", "accuracy.png", "results.json", "model.safetensors"):
        assert f"fedmask-demo/{name}" in stdout
    rounds = json.loads((output_directory / "demo.json").read_text())
    assert {(len(record["sites"]), record["privacy_mode"]) for record in rounds} == {
        (3, "dp_adapter")
    }
    assert read_image(output_directory / "accuracy.png").shape == (484, 770, 3)
    assert read_image(output_directory / "annotated.jpg").shape == (544, 1224, 3)

    results = json.loads((output_directory / "results.json").read_text())
    infrared = results["infrared"]
    assert len(infrared["by_round"]) == len(rounds) + 1
    assert infrared["change"]["interval"][0] > 0
    assert results["daylight"]["change"]["value"] > -0.03
    assert results["epsilon"] == pytest.approx(
        dict.fromkeys(["site-1", "site-2", "site-3"], DEFAULT_EPSILON), rel=0.01
    )

    # The model file is the one whose accuracy is printed.
    faces = generate_demo_dataset(site_count=3, seed=0).infrared_faces
    logits = compute_logits(ModelFile.load(output_directory / "model.safetensors"), faces)
    assert f"after   {np.mean(logits.argmax(1) == faces.label):.1%}" in stdout


def assert_only_the_server_is_contacted(trace, stderr):
    (server_port,) = re.findall(r"https://127.0.0.1:(\d+)", stderr)
    internet_calls = [line for line in trace.splitlines() if "sa_family=AF_INET" in line]
    assert all('"127.0.0.1"' in line or '"::1"' in line for line in internet_calls)
    outgoing_calls = [line for line in internet_calls if " bind(" not in line]
    calling_threads = {line.split()[0] for line in outgoing_calls}
    assert len(calling_threads) >= 3
    assert all(f"htons({server_port})" in line for line in outgoing_calls)
    assert "/etc/hosts" not in trace
    assert "/etc/resolv.conf" not in trace


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_demo_runs_from_a_wheel_and_stays_on_loopback(tmp_path, state_home):
    """A full run is slow, so this one test makes all the assertions about it."""
    installed_directory = install_wheel(tmp_path)
    python_path = os.pathsep.join([str(installed_directory), *list_dependency_directories()])
    program = "import fedmask.cli.main as cli; print(cli.__file__); cli.main()"
    # -S skips the import hook of the editable install, so fedmask can only come from the wheel.
    command = [sys.executable, "-S", "-c", program, "demo"]
    trace_path = tmp_path / "trace"
    if shutil.which("strace"):
        options = ["--seccomp-bpf", "-f", "-qq", "-s0", "-e", f"trace={TRACED_SYSTEM_CALLS}"]
        command = ["strace", *options, "-o", trace_path, *command]

    result = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": python_path},
        capture_output=True,
        text=True,
        timeout=360,
        check=False,
    )

    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(str(installed_directory))
    assert_results_are_complete(tmp_path / "fedmask-demo", result.stdout)
    assert not list(state_home.iterdir())
    working_directories = [process.info["cwd"] for process in psutil.process_iter(["cwd"])]
    assert str(tmp_path) not in working_directories
    if shutil.which("strace"):
        assert_only_the_server_is_contacted(trace_path.read_text(), result.stderr)
    else:
        warnings.warn("strace is not installed; network access is not checked", stacklevel=1)


@pytest.mark.parametrize(
    ("signal_number", "last_message"),
    [(signal.SIGINT, "A server and 3 sites are starting"), (signal.SIGKILL, "Round 1: 3 sites")],
    ids=["int", "kill"],
)
@pytest.mark.slow
def test_interrupted_demo_leaves_no_process(
    tmp_path, sample_directory, state_home, signal_number, last_message
):
    arguments = ["demo", sample_directory, "--out", tmp_path / "out", "rounds=500"]
    arguments += ["privacy.mode=full_model", "cap=64", "batch_size=16", "gates=false"]
    # A background job inherits an ignored SIGINT.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with psutil.Popen(
        [sys.executable, "-m", "fedmask", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=restore_sigint,
    ) as demo:
        try:
            assert any(line.startswith(last_message) for line in demo.stderr)
            # These are the server, and each site with its training worker.
            wait_until(lambda: len(demo.children(recursive=True)) >= 7)
            children = demo.children(recursive=True)
        finally:
            demo.send_signal(signal_number)
        assert "Traceback" not in demo.stderr.read()
    assert demo.returncode != 0
    wait_until(lambda: not any(map(is_alive, children)), timeout=10)
    assert not list(state_home.iterdir())
