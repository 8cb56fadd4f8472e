"""A site's record of its server's history, which keeps it from going back to an older model."""

from contextlib import suppress
from functools import cached_property

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from fedmask.common.errors import ModelError
from fedmask.common.hashing import compute_sha256
from fedmask.federation.checkpoint import Checkpoint, is_abandoned
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import ProtocolMessage, StoredHistory, SyncHistory
from fedmask.models.serialization import ModelFile, serialize_state
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.server_history import ServerHistory


class PublishedHistory:
    """Stores the server's checkpoints and models. It returns only what that server has sent."""

    def __init__(self, directory: SiteDirectory) -> None:
        self._directory = directory
        self._repository = directory.server_history

    def has_model(self) -> bool:
        """Return whether the present server is known to have sent `model.safetensors`."""
        return self._repository.get_history(self._server_id).model_version is not None

    def handle_sync(self, request: SyncHistory) -> ProtocolMessage:
        """Store the request's checkpoint or return the site's, with any weights asked for."""
        history = self._store_checkpoint(request.checkpoint)
        header = StoredHistory(checkpoint=None if request.checkpoint else history.checkpoint)
        if request.missing_digests and self.has_model():
            with suppress(ModelError):
                payload = serialize_state(ModelFile.load(self._directory.model_path).state)
                if compute_sha256(payload) in request.missing_digests:
                    return ProtocolMessage(header, payload)
        return ProtocolMessage(header)

    def store_model(self, model: ModelFile, version: int, checkpoint: Checkpoint | None) -> None:
        """Replace the published model. The checkpoint is stored first, so it is never behind.

        Raises:
            RequestRejectedError: `version` was rolled back, or the site's is newer and was not.
        """
        history = self._store_checkpoint(checkpoint)
        if is_abandoned(version, history.abandoned_rounds):
            raise RequestRejectedError(
                RejectionCode.MODEL_OUTDATED, f"version {version} has been rolled back"
            )
        current = history.model_version or 0
        if version < current and not is_abandoned(current, history.abandoned_rounds):
            raise RequestRejectedError(
                RejectionCode.MODEL_OUTDATED,
                f"this site keeps version {current}, since no rollback leads to version {version}",
            )
        model.save(self._directory.model_path)
        self._repository.set_history(self._server_id, history._replace(model_version=version))

    def _store_checkpoint(self, checkpoint: Checkpoint | None) -> ServerHistory:
        history = self._repository.get_history(self._server_id)
        stored = history.checkpoint
        if checkpoint and (stored is None or checkpoint.sequence > stored.sequence):
            history = history._replace(checkpoint=checkpoint)
            self._repository.set_history(self._server_id, history)
        return history

    @cached_property
    def _server_id(self) -> str:
        """The fingerprint of the server's own authority, which is the invite's first."""
        pem = self._directory.invite.ca_certificate.encode()
        return x509.load_pem_x509_certificates(pem)[0].fingerprint(hashes.SHA256()).hex()
