import io

import pytest

from fedmask.cli.passphrase import PASSPHRASE_VARIABLE, read_passphrase
from fedmask.common.errors import ConfigError


def set_prompt_answers(monkeypatch, *answers):
    remaining_answers = iter(answers)
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("fedmask.cli.passphrase.getpass", lambda prompt: next(remaining_answers))


def test_source_precedence(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("\ufefffrom a pipe\r\nfrom a pipe\r\n"))
    assert read_passphrase(None, is_new=False) == "from a pipe"
    monkeypatch.setenv(PASSPHRASE_VARIABLE, "from the environment")
    assert read_passphrase(None, is_new=False) == "from the environment"
    path = tmp_path / "passphrase"
    path.write_bytes("\ufefffrom a file \r\n\r\n".encode())
    assert read_passphrase(path, is_new=False) == "from a file"


@pytest.mark.parametrize(("text", "expected_error"), [(" \n", "is empty"), ("a\nb", "several")])
def test_invalid_file(tmp_path, text, expected_error):
    path = tmp_path / "passphrase"
    path.write_text(text)
    with pytest.raises(ConfigError, match=expected_error):
        read_passphrase(path, is_new=True)


def test_closed_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    with pytest.raises(ConfigError, match="is empty"):
        read_passphrase(None, is_new=True)


def test_prompt_confirms_only_a_new_passphrase(monkeypatch):
    set_prompt_answers(monkeypatch, "first", "second", "third")
    assert read_passphrase(None, is_new=False) == "first"
    with pytest.raises(ConfigError, match="differ"):
        read_passphrase(None, is_new=True)


@pytest.mark.parametrize(("length", "has_warning"), [(11, True), (12, False)])
def test_short_new_passphrase_gives_a_warning(monkeypatch, caplog, length, has_warning):
    set_prompt_answers(monkeypatch, "x" * length, "x" * length)
    assert read_passphrase(None, is_new=True) == "x" * length
    assert ("guess" in caplog.text) == has_warning
