"""The protocol's version. A server and a site work together only if theirs are equal."""

from fedmask.federation.errors import RejectionCode, RequestRejectedError

PROTOCOL_VERSION = 2


def check_protocol_versions(*, server_version: int, client_version: int) -> None:
    """Raise a `RequestRejectedError` that names the side to upgrade, if the versions differ."""
    if server_version != client_version:
        raise RequestRejectedError(
            RejectionCode.PROTOCOL_MISMATCH,
            f"the server uses protocol version {server_version} and the site {client_version}",
            "upgrade the server" if server_version < client_version else "upgrade the site",
        )
