"""The HTTP client for a site's requests to its server."""

import httpx

from fedmask.common.http_client import create_http_client
from fedmask.federation.certificates import read_proxy_ca
from fedmask.federation.enrollment import Invite
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.invite import create_ssl_context

_TIMEOUT_SECONDS = 60


def create_server_client(
    directory: SiteDirectory, invite: Invite, *, timeout: float = _TIMEOUT_SECONDS
) -> httpx.Client:
    """Create a client whose base URL is the invite's address, and that follows no redirect.

    It trusts the invite's authorities, and those in the directory's `proxy-ca.pem`.

    Raises:
        DataError: `proxy-ca.pem` holds no certificate.
    """
    tls_context = create_ssl_context(invite)
    if proxy_ca := read_proxy_ca(directory.path):
        tls_context.load_verify_locations(cadata=proxy_ca)
    client = create_http_client(timeout=timeout, tls_context=tls_context)
    client.base_url = httpx.URL(invite.address)
    return client
