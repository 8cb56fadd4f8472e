"""The imports, memory and CPU time of the `fedmask` process."""

import re
import subprocess
import sys

from PIL import Image

from tests.helpers.datasets import make_voc, write_blank_image, write_files

HELP_PROGRAM = """
import sys
from fedmask.cli.main import run_cli
run_cli(["--help"])
print({"torch", "flwr", "numpy", "hydra"} & set(sys.modules))
"""

RESOURCE_LIMITED_PROGRAM = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
from fedmask.cli.main import main
main()
"""


def test_help_lists_every_role_without_heavy_imports():
    output = subprocess.check_output([sys.executable, "-c", HELP_PROGRAM], text=True)
    assert output.endswith("set()\n")
    commands = re.findall(r"^  (\w+)", output, re.M)
    assert {"detect", "data", "server", "client", "simulate", "demo"} <= set(commands)
    assert len(commands) == len(set(commands))


def test_oversized_files_are_rejected_within_resource_limits(tmp_path):
    write_blank_image(tmp_path / "a.jpg")
    Image.new("1", (30_000, 30_000)).save(tmp_path / "b.png")
    write_files(tmp_path, {"b.xml": make_voc(size=(0, 0)), "deep.xml": "<a>" * 500_000})
    for name, byte_count in {"a.xml": 2**28, "a.txt": 17 * 2**20, "all.json": 2**33}.items():
        with (tmp_path / name).open("wb") as file:
            file.truncate(byte_count)

    command = [sys.executable, "-c", RESOURCE_LIMITED_PROGRAM, "data", "check", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    for cause in (
        "a.xml: larger than 128 MiB",
        "a.txt: larger than 16 MiB",
        "all.json: larger than 512 MiB",
        "b.png: over 120 megapixels",
        "deep.xml: not valid XML",
    ):
        assert cause in result.stderr
