import pytest

from fedmask.common.errors import ConfigError
from fedmask.common.schema import SchemaError
from fedmask_server.address import parse_address


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("Server.Example", "https://server.example:8443"),
        ("127.0.0.1", "https://127.0.0.1:8443"),
        ("[0:0::1]", "https://[::1]:8443"),
    ],
)
def test_url_is_normalized(host, expected):
    assert parse_address(host, 8443).url == expected


@pytest.mark.parametrize("host", ["", "0.0.0.0", "::", "https://server", "server:80", "1.2.3"])
def test_invalid_host_is_rejected(host):
    with pytest.raises(ConfigError, match="--host"):
        parse_address(host, 8443)


def test_invalid_port_is_rejected():
    with pytest.raises(SchemaError, match="port"):
        parse_address("localhost", 0)
