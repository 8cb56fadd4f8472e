"""What a deployed site does around its ClientApp: it applies its policy, and keeps records."""

from typing import override

import torch

from fedmask.common.logging import logger
from fedmask.federation.messages import (
    EvaluateConfig,
    Offer,
    ProtocolMessage,
    Publish,
    Rejected,
    SyncHistory,
    parse_state,
)
from fedmask.models.serialization import ModelFile, compute_state_digest
from fedmask_client.config import SiteConfig
from fedmask_client.federation.client import ClientHooks
from fedmask_client.federation.policy import SitePolicy
from fedmask_client.federation.published_history import PublishedHistory
from fedmask_client.models.local_trainer import LocalTrainer
from fedmask_client.storage.directory import SiteDirectory


class SiteHooks(ClientHooks):
    """Checks offers, stores published models, and logs every reply."""

    def __init__(self, directory: SiteDirectory, config: SiteConfig) -> None:
        self._directory = directory
        self._policy = SitePolicy(directory, config)
        self._history = PublishedHistory(directory)
        self._trainer = LocalTrainer(torch.device("cpu"))  # It only validates weights.
        self._last_activity = ""

    def report_activity(self, description: str) -> None:
        """Log `description` and store it for `status`, unless it repeats the previous one."""
        if description != self._last_activity:
            logger.info("%s", description)
            self._directory.activity.set_description(description)
        self._last_activity = description

    @override
    def check_offer(self, offer: Offer) -> None:
        self._policy.check_model(offer.model)

    @override
    def on_contributed(self, offer: Offer) -> None:
        result = "evaluation" if isinstance(offer.task_config, EvaluateConfig) else "update"
        self.report_activity(f"Round {offer.round_number}: sent a masked {result}")

    @override
    def on_published(self, header: Publish, payload: bytes) -> None:
        """Validate and store the model. Model selection decides later whether a camera uses it."""
        self._policy.check_model(header.model)
        state = parse_state(payload)
        self._trainer.check_state(header.model, state)
        provenance = {
            "data": "the sites' own faces",
            "version": header.version,
            "weights_sha256": compute_state_digest(state),
        }
        model = ModelFile(header.model, state, provenance)
        self._history.store_model(model, header.version, header.checkpoint)
        self.report_activity(f"Model version {header.version} is in {self._directory.model_path}")

    @override
    def on_sync_history(self, header: SyncHistory) -> ProtocolMessage:
        return self._history.handle_sync(header)

    @override
    def on_reply(self, reply: ProtocolMessage) -> None:
        self._directory.sent_log.add_entry(reply.header.kind, reply.size_bytes)
        if isinstance(reply.header, Rejected):
            self.report_activity(f"Declined: {reply.header.reason}")
