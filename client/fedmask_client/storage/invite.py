"""Reading an invite file, and trusting the server that issued it."""

import ssl
from pathlib import Path

from fedmask.common.errors import DataError, FedmaskError
from fedmask.common.filesystem import read_text
from fedmask.common.schema import parse_as
from fedmask.federation.enrollment import Invite


def read_invite(path: Path) -> Invite:
    """Read an invite, or raise `DataError` if its fields or its CA certificate are invalid."""
    text = read_text(path)
    try:
        invite = parse_as(Invite, text, path)
        create_ssl_context(invite)
    except (FedmaskError, ssl.SSLError, ValueError, TypeError):
        raise DataError(
            f"{path}: not an invite that this fedmask can read", "ask for a new one, or upgrade"
        ) from None
    return invite


def create_ssl_context(invite: Invite) -> ssl.SSLContext:
    """Create a TLS 1.3 client context that trusts only the invite's certificates."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # A reverse proxy's anchor may be an intermediate authority, or its own certificate.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(cadata=invite.ca_certificate)
    return context
