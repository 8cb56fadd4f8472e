"""A site's authenticated requests to the API in `fleet_api`."""

import time
from collections.abc import Callable, Mapping

import httpx
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from google.protobuf.message import DecodeError
from google.protobuf.message import Message as ProtobufMessage
from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from fedmask.crypto.identity import IdentityKey
from fedmask.federation.version import PROTOCOL_VERSION
from fedmask.flower.authentication import RequestSigner
from fedmask.flower.fleet_api import MAX_DOWNLOAD_RANGE_BYTES, PROTOCOL_HEADER

_MAX_RESPONSE_BYTES = 2 * MAX_DOWNLOAD_RANGE_BYTES
_MAX_ATTEMPTS = 5
_FIRST_RETRY_SECONDS = 0.5  # The delays add up to less than the server's offline timeout.


class FleetClient:
    """Thread-safe. Its methods raise `httpx.HTTPError`, also for a malformed response.

    Attributes:
        last_request_time: When the latest request started, by the monotonic clock.
    """

    def __init__(self, http_client: httpx.Client, identity_key: IdentityKey) -> None:
        self._http_client = http_client
        self._signer = RequestSigner(identity_key)
        self.last_request_time = time.monotonic()

    def send_call[R: ProtobufMessage](
        self, path: str, call: ProtobufMessage, response_type: type[R], timeout: float | None = None
    ) -> R:
        """Make a Fleet call. By default, the HTTP client's timeout applies."""
        content = self.post_content(path, call.SerializeToString(), timeout=timeout)
        try:
            return response_type.FromString(content)
        except DecodeError:
            raise httpx.DecodingError("its response is not from a fedmask server") from None

    def post_content(
        self,
        path: str,
        content: bytes,
        *,
        params: Mapping[str, str | int] | None = None,
        timeout: float | None = None,
    ) -> bytes:
        """Post `content`, and return the body of a successful response."""
        headers = self._signer.get_headers() | {
            PROTOCOL_HEADER: str(PROTOCOL_VERSION),
            "content-type": PROTOBUF_MEDIA_TYPE,
            "accept-encoding": "identity",
        }
        self.last_request_time = time.monotonic()
        with self._http_client.stream(
            "POST",
            path,
            content=content,
            params=params,
            headers=headers,
            timeout=timeout or httpx.USE_CLIENT_DEFAULT,
        ) as response:
            body = _read_bounded(response)
        if not response.is_success:
            response.headers.pop("content-encoding", None)
            httpx.Response(
                response.status_code,
                headers=response.headers,
                content=body,
                request=response.request,
            ).raise_for_status()
        return body


def retry_request[T](send_request: Callable[[], T]) -> T:
    """Repeat an idempotent request, so that a brief outage does not cost the whole reply."""
    retrying = Retrying(
        retry=retry_if_exception_type(httpx.TransportError),
        stop=stop_after_attempt(_MAX_ATTEMPTS),
        wait=wait_exponential(multiplier=_FIRST_RETRY_SECONDS),
        reraise=True,
    )
    return retrying(send_request)


def _read_bounded(response: httpx.Response) -> bytes:
    body = bytearray()
    for part in response.iter_raw():
        body += part
        if len(body) > _MAX_RESPONSE_BYTES:
            raise httpx.DecodingError(f"its response exceeds {_MAX_RESPONSE_BYTES} bytes")
    return bytes(body)
