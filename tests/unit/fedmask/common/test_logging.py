import pytest

from fedmask.common.logging import log_to_stderr, logger


def test_credentials_and_control_characters_are_removed(capsys):
    with log_to_stderr():
        logger.error("rtsp://admin:p@ss@camera/stream \x1b[2J")
        logger.info("ready")
    assert capsys.readouterr().err == "error: rtsp://*** \\x1b[2J\nready\n"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("no camera 'http://h:80/v?user=a@b&pwd=c@d'; retry", "no camera 'http://***'; retry"),
        ("/site/http:/h/v?pwd=secret: not found", "/site/http:/***: not found"),
        ("rtsp://h/password=secret_c=1", "rtsp://***"),
        ("mqtt://me:se cret@h", "mqtt://***"),
        ("rtsp://h:554/user=***: timed out", "rtsp://h:554/user=***: timed out"),
    ],
)
def test_misplaced_url_is_redacted(capsys, message, expected):
    with log_to_stderr():
        logger.info(message)
    assert capsys.readouterr().err == f"{expected}\n"
