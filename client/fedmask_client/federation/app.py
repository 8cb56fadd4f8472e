"""The ClientApp, which deployed sites and simulated clients both run.

In an attempt, a client validates the offer and runs its task. Its aggregator masks the result.
"""

from collections.abc import Callable
from functools import lru_cache, partial

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedmask import __version__
from fedmask.common.arrays import StateDict
from fedmask.common.errors import FedmaskError, format_error
from fedmask.common.gpu_memory import convert_gpu_memory_errors
from fedmask.common.hashing import compute_sha256
from fedmask.common.logging import logger
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import (
    EvaluateConfig,
    GradientConfig,
    Offer,
    ProtocolMessage,
    Publish,
    Received,
    Rejected,
    SyncHistory,
    TrainConfig,
    parse_state,
)
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.vectors import QuantizedVector
from fedmask.flower.messages import Sender, decode_message, encode_message
from fedmask_client.federation.aggregation import StageRequest, StageResult
from fedmask_client.federation.client import Client, TaskRequest
from fedmask_client.federation.state import ClientState

_LOCAL_ERROR_REASON = "a local error; see the site's log"
_TASK_TYPES_BY_MODE = {
    PrivacyMode.DP_ADAPTER: (GradientConfig, EvaluateConfig),
    PrivacyMode.FULL_MODEL: (TrainConfig, EvaluateConfig),
}

# Simulated clients all receive the same payload, which is then hashed once.
_compute_payload_digest = lru_cache(maxsize=1)(compute_sha256)


@lru_cache(maxsize=1)
def _parse_shared_state(payload: bytes) -> StateDict:
    """Parse a payload once for all simulated clients, none of which can modify its arrays."""
    state = parse_state(payload)
    for array in state.values():
        array.flags.writeable = False
    return state


def create_client_app(get_client: Callable[[Context], Client]) -> ClientApp:
    """Create a ClientApp that replies for the client that `get_client` returns.

    All state between messages is in the `Context`, so any process can handle any message.
    """
    app = ClientApp()

    @app.train()
    def handle_message(message: Message, context: Context) -> Message:
        client = get_client(context)
        try:
            request = decode_message(message, Sender.SERVER)
            reply = _RequestHandler(client, ClientState(context)).handle_request(request)
        except RequestRejectedError as error:
            reply = ProtocolMessage(Rejected.from_error(error))
        except (FedmaskError, OSError) as error:
            logger.error("%s", format_error(error))  # It may name files, so it is not sent.
            rejection = Rejected(reason=_LOCAL_ERROR_REASON, code=RejectionCode.LOCAL_ERROR)
            reply = ProtocolMessage(rejection)
        client.hooks.on_reply(reply)
        return Message(encode_message(reply), reply_to=message)

    return app


class _RequestHandler:
    """Handles one request for one client. Its methods raise `RequestRejectedError` to decline."""

    def __init__(self, client: Client, state: ClientState) -> None:
        self._client = client
        self._state = state

    def handle_request(self, request: ProtocolMessage) -> ProtocolMessage:
        if reply := self._client.intercept_request(request):
            return reply
        header, payload = request
        if isinstance(header, SyncHistory):
            return self._client.hooks.on_sync_history(header)
        if isinstance(header, Publish):
            self._client.hooks.on_published(header, payload)
            self._state.record_published_version(header.version)
            return ProtocolMessage(Received(software_version=__version__))

        result = (
            self._accept_offer(header) if isinstance(header, Offer) else self._run_stage(request)
        )
        if result.session:
            self._state.save_session(result.session)
        return result.reply

    def _accept_offer(self, offer: Offer) -> StageResult:
        self._state.discard_session()
        self._check_modes(offer)
        self._client.hooks.check_offer(offer)
        self._client.tasks.check_offer(offer)
        return self._client.aggregator.accept_offer(offer)

    def _run_stage(self, request: ProtocolMessage) -> StageResult:
        header, payload = request
        # The session is removed first, so that a failed stage cannot be retried with other input.
        session = self._state.pop_session()
        if not (session and isinstance(header, StageRequest) and session.is_expected(header)):
            raise RequestRejectedError(
                RejectionCode.UNEXPECTED_MESSAGE,
                "a message arrived out of order, or this site restarted during the round",
            )
        assert isinstance(session.offer, Offer)
        run_task = partial(self._run_task, session.offer, payload)
        return self._client.aggregator.handle_stage(session, header, run_task)

    def _check_modes(self, offer: Offer) -> None:
        mode = self._client.aggregator.mode
        if offer.aggregation_mode != mode:
            raise RequestRejectedError(
                RejectionCode.AGGREGATION_MODE_MISMATCH,
                f"this site accepts {mode} aggregation only",
            )
        privacy_mode = self._client.tasks.privacy_mode
        if offer.privacy_mode != privacy_mode:
            raise RequestRejectedError(
                RejectionCode.PRIVACY_MODE_MISMATCH,
                f"the server has privacy.mode={offer.privacy_mode} and the site {privacy_mode}",
                "set the same privacy.mode at both",
            )
        if not isinstance(offer.task_config, _TASK_TYPES_BY_MODE[privacy_mode]):
            raise RequestRejectedError(
                RejectionCode.PRIVACY_MODE_MISMATCH,
                f"privacy.mode={privacy_mode} has no '{offer.task_config.kind}' task",
            )

    def _run_task(self, offer: Offer, payload: bytes, client_count: int) -> QuantizedVector:
        if _compute_payload_digest(payload) != offer.model_sha256:
            raise RequestRejectedError(
                RejectionCode.MODEL_DIGEST_MISMATCH, "the model is not the one that was offered"
            )
        request = TaskRequest(offer, dict(_parse_shared_state(payload)), client_count, self._state)
        with convert_gpu_memory_errors():
            vector = self._client.tasks.run_task(request)
        self._client.hooks.on_contributed(offer)
        return vector
