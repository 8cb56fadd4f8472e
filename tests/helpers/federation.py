"""The real ClientApp and aggregators, around fake tasks whose results the test chooses."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from fedmask.common.hashing import compute_sha256
from fedmask.crypto.identity import generate_identity_key, serialize_public_key
from fedmask.data.face_crops import FaceCrops
from fedmask.federation.messages import (
    AggregationMode,
    Contribute,
    EvaluateConfig,
    GradientConfig,
    Offer,
    TrainConfig,
)
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.quantization import create_zero_update, encode_update
from fedmask.federation.share_records import SHARE_RECORD, split_chunks
from fedmask.federation.weighting import compute_client_weight
from fedmask.flower.grids import SimulatedGrid, create_local_handler, get_client_name
from fedmask.flower.messages import Sender, decode_message
from fedmask.flower.transport import GridTransport
from fedmask.models.config import SrnetConfig
from fedmask.models.serialization import serialize_state
from fedmask.training.config import AugmentationConfig
from fedmask_client.federation.aggregation import ClearClientAggregator, SecureClientAggregator
from fedmask_client.federation.app import create_client_app
from fedmask_client.federation.client import Client
from fedmask_server.federation.client_manager import ClientManager

MODEL_CONFIG = SrnetConfig(kind="srnet", size=16, width=4, kernels=[3] * 16)
MODEL_STATE = {"w": np.zeros(64, np.float32)}
MODEL_PAYLOAD = serialize_state(MODEL_STATE)
ATTEMPT_ID = "0" * 32


def make_train_config(**changes):
    """Build a `TrainConfig`, with `changes` by Python field name."""
    config = TrainConfig(
        epochs=1,
        batch_size=8,
        learning_rate=0.01,
        weight_decay=0,
        augment=AugmentationConfig(zoom=(0.85, 1.3), shift=0.1, rotation=25, mosaic=0, camera=0.8),
        keep_optimizer_state=False,
        max_examples=100,
        clipping_range=1,
        bits=16,
        max_rounds_per_label_set=None,
    )
    return replace(config, **changes)


def make_offer(mode=AggregationMode.MASKED, attempt_id=ATTEMPT_ID, **train_config_changes):
    """Build an offer to train on `MODEL_PAYLOAD` in round 1."""
    return Offer(
        attempt_id=attempt_id,
        round_number=1,
        aggregation_mode=mode,
        privacy_mode=PrivacyMode.FULL_MODEL,
        model=MODEL_CONFIG,
        model_sha256=compute_sha256(MODEL_PAYLOAD),
        task_config=make_train_config(**train_config_changes),
    )


def make_zero_update():
    """Build the accumulator for the default offer."""
    return create_zero_update(MODEL_STATE, 16)


def index_share_records(cohort, encrypted_shares):
    """Return the records of an `EncryptedShares` reply to `cohort`, by recipient."""
    records = split_chunks(encrypted_shares.share_records, SHARE_RECORD.itemsize)
    return {keys.client_name: record for keys, record in zip(cohort.members, records, strict=True)}


def make_contribute(records_by_sender, attempt_id=ATTEMPT_ID):
    """Build the `Contribute` that delivers the given share records."""
    return Contribute(
        attempt_id=attempt_id,
        senders=tuple(records_by_sender),
        share_records=b"".join(records_by_sender.values()),
    )


@dataclass
class MemoryDataset:
    """A `ClientDataset` over the given crops."""

    training_faces: FaceCrops
    evaluation_faces: FaceCrops

    def load_training_faces(self, max_groups=None):
        return self.training_faces

    def load_evaluation_faces(self, max_groups=None):
        return self.evaluation_faces

    def get_training_size(self):
        return len(self.training_faces), self.training_faces.count_groups()


@dataclass(kw_only=True)
class FixedTasks:
    """Replies to each task with the given results, and records its `requests`.

    Attributes:
        delta: The result of every training task.
        face_count: Determines the weight of `delta`.
        tables: The `EvaluationTable`s of successive evaluations.
        gradient_sums: The `GradientSum`s of successive gradient tasks.
    """

    privacy_mode: ClassVar = PrivacyMode.FULL_MODEL

    delta: dict = field(default_factory=dict)
    face_count: int = 100
    tables: list = field(default_factory=list)
    gradient_sums: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    def check_offer(self, offer):
        pass

    def run_task(self, request):
        self.requests.append(request)
        config = request.offer.task_config
        if isinstance(config, EvaluateConfig):
            return self.tables.pop(0).encode()
        if isinstance(config, GradientConfig):
            return self.gradient_sums.pop(0).encode()
        weight = compute_client_weight(self.face_count, config.max_examples)
        rng = np.random.default_rng(0)
        return encode_update(self.delta, weight, config, request.client_count, rng)


class FixedAdapterTasks(FixedTasks):
    """`FixedTasks` in `dp_adapter` mode."""

    privacy_mode = PrivacyMode.DP_ADAPTER


class RecordingGrid(SimulatedGrid):
    """Runs `clients`, and records the `requests` and `replies`.

    `dropout_stages` maps a client's name to the `kind` of request from which it stops replying.
    """

    def __init__(self, clients, public_keys=None, dropout_stages=None):
        app = create_client_app(lambda context: clients[get_client_name(context)])
        super().__init__(create_local_handler(app), public_keys or dict.fromkeys(clients, b""))
        self.clients = clients
        self.dropout_stages = dropout_stages or {}
        self.disconnected = set()
        self.requests = []
        self.replies = []

    def restart_clients(self):
        for context in self._contexts.values():
            context.state.clear()

    def push_messages(self, messages):
        messages = list(messages)
        message_ids = super().push_messages(messages)
        for message_id, message in zip(message_ids, messages, strict=True):
            name = self._nodes[message.metadata.dst_node_id].name
            header = decode_message(message, Sender.SERVER).header
            self.requests.append((name, header))
            if self.dropout_stages.get(name) == header.kind:
                self.disconnected.add(name)
            if name in self.disconnected:
                self.discard_messages([message_id])
        return message_ids

    def pull_messages(self, message_ids):
        for reply in super().pull_messages(message_ids):
            self.replies.append(decode_message(reply, Sender.CLIENT))
            yield reply


def create_client_manager(grid):
    """Create a `ClientManager` for all clients of `grid`."""
    return ClientManager(GridTransport(grid))


def create_clear_client(name, tasks):
    """Create a client that does not mask its contributions."""
    return Client(name=name, aggregator=ClearClientAggregator(), tasks=tasks)


def create_masked_grid(tasks_by_name, dropout_stages=None, min_cohort=2):
    """Create a `RecordingGrid` of clients that mask their contributions, and accept any peer."""
    clients = {}
    public_keys = {}
    for name, tasks in tasks_by_name.items():
        key = generate_identity_key()
        public_keys[name] = serialize_public_key(key.public_key())
        aggregator = SecureClientAggregator(
            name=name, identity_key=key, min_cohort=min_cohort, pin_peers=lambda _: None
        )
        clients[name] = Client(name=name, aggregator=aggregator, tasks=tasks)
    return RecordingGrid(clients, public_keys, dropout_stages)


def create_masked_cohort(face_counts, dropout_stages=None, min_cohort=2):
    """Return a grid and its `ClientManager`. Client i is named str(i), with delta (i + 1) / 16."""
    tasks_by_name = {
        str(index): FixedTasks(delta={"w": np.full(64, (index + 1) / 16)}, face_count=face_count)
        for index, face_count in enumerate(face_counts)
    }
    grid = create_masked_grid(tasks_by_name, dropout_stages, min_cohort)
    return grid, create_client_manager(grid)
