"""The address by which sites reach the server."""

import ipaddress
import re

from fedmask.common.errors import ConfigError
from fedmask.common.schema import Port, parse_as, schema

_HOST_NAME = re.compile(r"(?=.{1,253}$)([a-zA-Z0-9-]{1,63}\.)*[a-zA-Z][a-zA-Z0-9-]{0,62}")


@schema
class ServerAddress:
    """A lowercase host name or an IP address without brackets, and the public port."""

    host: str
    port: Port

    @property
    def url(self) -> str:
        """The HTTPS URL, without a path."""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"https://{host}:{self.port}"


def parse_address(host: str, port: int) -> ServerAddress:
    """Validate and normalize the values of `--host` and `--port`."""
    return parse_as(ServerAddress, {"host": _normalize_host(host), "port": port}, "the address")


def _normalize_host(host: str) -> str:
    remedy = "pass the name or address by which sites reach this machine"
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        if not _HOST_NAME.fullmatch(host):
            raise ConfigError(
                f"--host {host}: not a host name or IP address", f"{remedy}, without scheme or port"
            ) from None
        return host.lower()
    if address.is_unspecified:
        raise ConfigError(f"--host {host}: a wildcard address", remedy)
    return str(address)
