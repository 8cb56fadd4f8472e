import httpx
import pytest

from fedmask.common.http_client import create_http_client, is_proxy_bypassed


@pytest.mark.parametrize(
    ("url", "no_proxy", "expected"),
    [
        ("https://a.example", "", False),
        ("https://a.example", "b.example, *", True),
        ("https://10.0.0.1", "*", True),
        ("https://a.example", "EXAMPLE", True),
        ("https://a.example", ".example", True),
        ("https://a.example", "*.example", True),
        ("https://a.example", "ample,.", False),
        ("https://a.example", "a.example:443", True),
        ("https://a.example:8443", "a.example:443", False),
        ("https://a.example", "fd00::/8,10.0.0.0/8", False),
        ("https://10.1.2.3", "fd00::/8 10.0.0.1/8", True),
        ("https://11.1.2.3", "10.0.0.0/8", False),
        ("https://10.1.2.3", "2.3", False),
        ("https://[fd12::1]:8443", "fd00::/8", True),
        ("https://[fe12::1]:8443", "fd00::/8", False),
        ("https://[::1]:8443", "::1", True),
        ("https://[::1]:8443", "[::1]:8443", True),
        ("https://[fd00::1]", "fd00::1:443", False),
        ("https://10.1.2.3", "10.0.0.0/99,[,://", False),
    ],
)
def test_no_proxy_matching(url, no_proxy, expected):
    assert is_proxy_bypassed(httpx.URL(url), no_proxy) == expected


@pytest.mark.parametrize(
    "proxy_url",
    ["socks4://user:secret@127.0.0.1", "http://", "http://127.0.0.1:x", "127.0.0.1:99999"],
)
def test_invalid_proxy_fails_the_request_without_being_quoted(monkeypatch, proxy_url):
    monkeypatch.setenv("https_proxy", proxy_url)
    monkeypatch.setenv("no_proxy", "")
    with (
        create_http_client(timeout=1) as client,
        pytest.raises(httpx.ProxyError, match="HTTPS_PROXY is not an http") as caught,
    ):
        client.get("https://127.0.0.1:0/")
    assert "secret" not in str(caught.value)
