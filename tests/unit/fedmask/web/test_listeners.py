import pytest

from fedmask.common.errors import NetworkError
from fedmask.web.listeners import open_listener, resolve_loopback_address


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("localhost", "127.0.0.1"),
        ("127.0.0.2", "127.0.0.2"),
        ("::1", "::1"),
        ("192.0.2.1", None),
        ("server.example", None),
    ],
)
def test_loopback_resolution(host, expected):
    assert resolve_loopback_address(host) == expected


def test_port_in_use_is_named():
    with open_listener("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(NetworkError, match=f"port {port}"):
            open_listener("127.0.0.1", port)
