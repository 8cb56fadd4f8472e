"""The help texts and usage errors of every role's commands."""

import re
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train . --out o epoch=3", "did you mean 'epochs'"),
        ("train . --out o model=yolo", "choose from"),
        ("train . --out o epochs=many", "epochs: Input should be a valid integer"),
        ("train . --out o model.kernels=[3", "cannot apply"),
        ("train missing --out o", "missing: no such directory"),
        ("train . --out o", "no labeled images"),
        ("train epochs=1 --out o", "missing DATA"),
        ("train . --out o --map cat", "NAME=LABEL"),
        ("simulate . --out o clinets=3", "did you mean 'clients'"),
        ("simulate . --out o rounds=0", "rounds"),
        ("detect a.jpg --out o", "a.jpg: no such file"),
        ("detect a.jpg", "Missing option '--out'"),
        ("detect invalid --out o side = 640", "without spaces"),
        ("detect invalid --out o --side 640", "without dashes"),
        ("detect invalid --out o min_score=0,3", "decimals with a point"),
        ("evaluate . side=5", "side=5"),
        ("evaluate . device=tpu", "choose auto"),
        ("evaluate . --model invalid", "invalid: not a fedmask model"),
        ("export drfl --out a.txt", ".onnx"),
        ("data get md4", "choose from md3"),
        ("server init s --host https://x", "without scheme"),
        ("server init s --host 0.0.0.0", "by which sites reach"),
        ("server init s --host x --port 99999", "port"),
        ("server init s --host x target=95", "target"),
        ("server status .", "fedmask server init"),
        ("client run .", "fedmask client join"),
        ("client join invalid s", "invalid: not an invite"),
        ("client join missing s", "missing: No such file"),
        ("dettect", "No such command 'dettect'. Did you mean 'detect'? Try"),
        ("simulat", "Did you mean 'simulate'?"),
        ("server statu", "No such command 'statu'. Did you mean 'status'? Try"),
    ],
)
def test_usage_error_is_one_line_and_creates_no_files(tmp_path, monkeypatch, cli, command, cause):
    monkeypatch.chdir(tmp_path)
    Path("invalid").write_text("invalid")
    result = cli(*command.split())
    assert cause in result.error
    assert result.stderr.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["invalid"]


@pytest.mark.parametrize("command", ["", "client", "server", "data", "detect", "client join"])
def test_help_is_not_truncated_or_escaped(cli, command):
    help_text = cli(*command.split(), "--help").stdout
    assert help_text.startswith(f"Usage: fedmask {command}")
    assert not re.search(r"[a-z,]\.\.\.$|\\", help_text, re.M)
    assert ("The site directory." in help_text) == (command == "client join")


def test_log_records_do_not_propagate_to_root_logger(cli, caplog, tmp_path):
    assert "a.jpg" in cli("detect", "a.jpg", "--out", tmp_path).error
    assert not caplog.records
