"""The commands that must also work on Windows."""

import subprocess
import sys

from tests.helpers.config import TINY_CLASSIFIER

# POSIX modules are blocked only for fedmask's own imports, since libraries have fallbacks.
PROGRAM = """
import builtins, multiprocessing, os, signal, sys

POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}
original_import = builtins.__import__

def import_unless_posix(name, globals=None, *args, **kwargs):
    importer = (globals or {}).get("__name__", "")
    assert not (name in POSIX_MODULES and importer.startswith("fedmask")), (importer, name)
    return original_import(name, globals, *args, **kwargs)

def fail_posix_call(*_):
    raise AssertionError("this function exists only on POSIX")

builtins.__import__ = import_unless_posix
os.fork = os.nice = os.mkfifo = os.setsid = os.killpg = signal.alarm = fail_posix_call
multiprocessing.set_start_method("spawn")
from fedmask.cli.main import run_cli

data, *model = sys.argv[1:]
image = f"{data}/crowd-000.jpg"
commands = [
    ["train", data, "--out", "trained", "epochs=1", *model],
    ["simulate", data, "--out", "simulated", "rounds=1", "summation=masked", "clients=3", *model],
    ["detect", image, "--out", "detected", "--model", "simulated/model.safetensors"],
]
for arguments in commands:
    assert run_cli(arguments) == 0, arguments
"""


def test_train_simulate_and_detect_need_no_posix_features(sample_directory, tmp_path):
    command = [sys.executable, "-c", PROGRAM, sample_directory, *TINY_CLASSIFIER]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "trained/model.safetensors").is_file()
    assert (tmp_path / "detected/detections.jsonl").read_text()
