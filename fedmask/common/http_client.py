"""HTTP clients that honor the proxy variables, and report a bad one as a failed request.

httpx's own handling of these variables raises at construction for an IPv6 network in `NO_PROXY`
or an unknown scheme, and does not match addresses against networks.
"""

import ipaddress
import socket
import ssl
import threading
import urllib.request
from contextlib import suppress
from typing import Any, override

import httpx
import socksio

# It is below the idle timeouts of the server and of nginx, both 75 s, and saves TLS handshakes.
_KEEP_ALIVE_SECONDS = 60
_DEFAULT_PORTS = {"http": 80, "https": 443}


def create_http_client(
    *, timeout: float, tls_context: ssl.SSLContext | None = None, follow_redirects: bool = False
) -> httpx.Client:
    """Create a client that uses `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.

    A proxy's scheme is http, https, socks5 or socks5h. If its URL is invalid, each request that
    needs it raises `httpx.ProxyError`, and is not sent directly instead.

    Args:
        timeout: The seconds that connecting, one read or one write may take.
        tls_context: Verifies the server. By default, the public authorities are trusted.
        follow_redirects: Whether a response may direct the client to another URL.
    """
    return httpx.Client(
        transport=_ProxySelectingTransport(tls_context),
        trust_env=False,
        timeout=timeout,
        follow_redirects=follow_redirects,
    )


def is_proxy_bypassed(url: httpx.URL, no_proxy: str) -> bool:
    """Return whether `no_proxy` lists the host of `url`.

    Its comma-separated entries are `*`, domains, IP addresses and CIDR networks. Domains and
    addresses may have a port. No name is resolved, so a network matches only a literal address.
    """
    port = url.port or _DEFAULT_PORTS.get(url.scheme)
    entries = no_proxy.lower().replace(",", " ").split()
    return "*" in entries or any(_matches_entry(url.host, port, entry) for entry in entries)


def _matches_entry(host: str, port: int | None, entry: str) -> bool:
    is_bare_ipv6 = entry.count(":") > 1 and not entry.startswith("[")
    pattern = entry if is_bare_ipv6 else entry.removesuffix(f":{port}").strip("[]")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith("." + pattern.lstrip("*."))
    try:
        return address in ipaddress.ip_network(pattern, strict=False)
    except ValueError:
        return False


class _ProxySelectingTransport(httpx.BaseTransport):
    """Sends each request directly or through the proxy for its URL."""

    def __init__(self, tls_context: ssl.SSLContext | None) -> None:
        self._tls_context = tls_context
        self._proxy_urls = urllib.request.getproxies()
        self._transports: dict[str | None, httpx.HTTPTransport] = {}  # by key of `_proxy_urls`
        self._lock = threading.Lock()

    @override
    def handle_request(self, request: httpx.Request) -> httpx.Response:
        proxy_key = self._select_proxy_key(request.url)
        transport = self._get_transport(proxy_key)
        if proxy_key is None:
            return transport.handle_request(request)
        variable = _format_variable(proxy_key)
        timeout = request.extensions["timeout"]["connect"]
        request.extensions["trace"] = _SocksHandshakeTimer(timeout)
        try:
            return transport.handle_request(request)
        except socksio.SOCKSError:
            raise httpx.ProxyError(f"the proxy in {variable} does not answer as SOCKS5") from None
        except httpx.ConnectError as error:
            raise httpx.ConnectError(f"{error}, through the proxy in {variable}") from error
        except httpx.ProxyError as error:
            raise httpx.ProxyError(f"the proxy in {variable} refused: {error}") from error

    @override
    def close(self) -> None:
        for transport in list(self._transports.values()):
            transport.close()

    def _select_proxy_key(self, url: httpx.URL) -> str | None:
        key = next((key for key in (url.scheme, "all") if key in self._proxy_urls), None)
        if key is None or is_proxy_bypassed(url, self._proxy_urls.get("no", "")):
            return None
        return key

    def _get_transport(self, proxy_key: str | None) -> httpx.HTTPTransport:
        with self._lock:
            if proxy_key not in self._transports:
                self._transports[proxy_key] = httpx.HTTPTransport(
                    verify=self._tls_context or True,
                    proxy=self._parse_proxy(proxy_key) if proxy_key else None,
                    limits=httpx.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS),
                )
            return self._transports[proxy_key]

    def _parse_proxy(self, proxy_key: str) -> httpx.Proxy:
        url = self._proxy_urls[proxy_key].strip()
        with suppress(ValueError, httpx.InvalidURL):
            proxy = httpx.Proxy(url if "://" in url else f"http://{url}")
            if proxy.url.host and 0 <= (proxy.url.port or 0) < 2**16:
                return proxy
        # The value may contain a password, so it is not quoted.
        raise httpx.ProxyError(
            f"{_format_variable(proxy_key)} is not an http, https, socks5 or socks5h URL; "
            "correct or unset it"
        )


def _format_variable(proxy_key: str) -> str:
    return f"{proxy_key.upper()}_PROXY"


class _SocksHandshakeTimer:
    """An httpcore trace callback that limits the SOCKS handshake, which has no timeout there."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._timer: threading.Timer | None = None

    def __call__(self, event_name: str, info: dict[str, Any]) -> None:
        if event_name.endswith("setup_socks5_connection.started"):
            connection = info["stream"].get_extra_info("socket")
            self._timer = threading.Timer(self._timeout, _shut_down_socket, [connection])
            self._timer.daemon = True
            self._timer.start()
        elif self._timer:
            self._timer.cancel()


def _shut_down_socket(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
