import pytest

from fedmask import __version__
from fedmask.common.errors import NetworkError
from fedmask.common.logging import logger

DOWNLOAD_FUNCTION = "fedmask.data.download.download_dataset"


def test_version(cli):
    result = cli("--version")
    assert result.exit_code == 0
    assert result.stdout == f"fedmask {__version__}\n"


@pytest.mark.parametrize(
    ("error", "exit_code", "stderr"),
    [
        (NetworkError("cause", "remedy"), 1, "error: cause; remedy\n"),
        (OSError(28, "No space left", "a.png"), 1, "error: a.png: No space left\n"),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_exception_sets_exit_status(cli, monkeypatch, error, exit_code, stderr):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(DOWNLOAD_FUNCTION, raise_error)
    result = cli("data", "get", "md3")
    assert result.exit_code == exit_code
    assert result.stderr == stderr


def test_usage_error_has_status_2(cli):
    result = cli("data", "check")
    assert result.exit_code == 2
    assert result.error == "error: Missing argument 'DATA'. Try --help."


def test_logging_does_not_set_exit_status(cli, monkeypatch):
    def log_error(*_):
        logger.error("recovered")
        return {}

    monkeypatch.setattr(DOWNLOAD_FUNCTION, log_error)
    result = cli("data", "get", "md3")
    assert result.exit_code == 0
    assert result.stderr == "error: recovered\n"
