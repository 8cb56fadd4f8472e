"""The messages between the server and a client. Each is data, validated against a schema.

One aggregation attempt has these stages. Clear aggregation skips those in brackets.

    Offer -> Accepted, [Cohort -> EncryptedShares], Contribute -> Contribution,
    [Survivors -> SurvivorsSignature], [Unmask -> RevealedShares]

A client may answer any request with `Rejected`. The JSON keys are part of the protocol, and those
of an offer and a cohort are also signed, in order: changing one needs a new `PROTOCOL_VERSION`.
"""

from datetime import date
from enum import StrEnum
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from safetensors import SafetensorError
from safetensors.numpy import load

from fedmask.common.arrays import StateDict
from fedmask.common.schema import OMIT_IF_NONE, SchemaError, parse_as, schema, to_json
from fedmask.federation.checkpoint import MAX_RECOVERABLE_VERSIONS, Checkpoint
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.fleet import MAX_GROUP_SIZE, MAX_PENDING_DAYS
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.site_name import SiteName
from fedmask.models.config import FederatedModelConfig
from fedmask.models.serialization import is_state_finite
from fedmask.training.config import FederatedHyperparameters

MAX_MESSAGE_BYTES = 256 * 2**20
MAX_HEADER_BYTES = 4 * 2**20
MAX_COHORT_SIZE = 1000
"""The most clients in a secure sum, whose cost is quadratic. `benchmarks.scale` measures it."""
MAX_CLEAR_COHORT_SIZE = 10_000
MAX_REASON_LENGTH = 300

# Each invalid value takes over 1 kB of memory as an error. The largest `Cohort` has 6,000 values.
_MAX_HEADER_VALUES = 2**15

ExampleLimit = Annotated[int, Field(ge=1, le=10**7)]
QuantizationBits = Literal[8, 16, 32]
_AttemptId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
_FleetDays = Annotated[list[date], Field(max_length=MAX_PENDING_DAYS)]
_Fingerprint = Annotated[str, Field(pattern=r"^[0-9a-f-]{39}$")]


class AggregationMode(StrEnum):
    """Whether clients mask their contributions. `CLEAR` is for simulation only."""

    MASKED = "masked"
    CLEAR = "clear"


@schema
class KernelRanges:
    """The clipping ranges of 8-bit convolution kernels, whose deltas depend on their optimizer.

    Attributes:
        inner: For the kernels that Muon can train.
        other: For the input layer and the 1x1 kernels, which Adam always trains.
    """

    inner: PositiveFloat
    other: PositiveFloat


@schema
class TrainConfig(FederatedHyperparameters):
    """How clients train in one round, and how they encode their updates.

    Attributes:
        proximal_mu: The coefficient of FedProx's proximal term.
        freeze_statistics: Whether batch normalization keeps its running statistics.
        keep_optimizer_state: Whether a client continues from its previous optimizer state.
            A deployed site never does.
        max_examples: The examples per epoch at most, and the example count whose weight is 1.
        clipping_range: The bound on the absolute value of each weighted parameter delta.
        bits: The width of a quantized parameter delta. With 8, all but the kernels have 16.
        kernel_ranges: With 8 bits, replaces `clipping_range` for the kernels.
        max_rounds_per_label_set: A limit on a site's updates until its labels change. It can only
            lower the site's own limit.
    """

    kind: Literal["train"] = "train"
    proximal_mu: NonNegativeFloat = 0
    freeze_statistics: bool = False
    keep_optimizer_state: bool
    max_examples: ExampleLimit
    clipping_range: PositiveFloat
    bits: QuantizationBits
    kernel_ranges: Annotated[KernelRanges | None, OMIT_IF_NONE] = None
    max_rounds_per_label_set: PositiveInt | None


@schema
class EvaluateConfig:
    """Asks for an `EvaluationTable`. The payload's prefixes are `candidate/` and `published/`."""

    kind: Literal["evaluate"] = "evaluate"


@schema
class GradientConfig:
    """Asks clients for a noised `GradientSum`. Each client chooses all of its parameters."""

    kind: Literal["gradient"] = "gradient"


TaskConfig = TrainConfig | GradientConfig | EvaluateConfig


@schema
class Offer:
    """Opens an attempt. `model_sha256` is the digest of the payload of its `Contribute`."""

    kind: Literal["offer"] = "offer"
    attempt_id: _AttemptId
    round_number: PositiveInt
    aggregation_mode: AggregationMode
    privacy_mode: PrivacyMode
    model: Annotated[FederatedModelConfig, Field(discriminator="kind")]
    model_sha256: str
    task_config: Annotated[TaskConfig, Field(discriminator="kind")]


@schema
class FleetQuery:
    """Asks whether a site contributes to the fleet's mask rates."""

    kind: Literal["fleet_query"] = "fleet_query"


@schema
class FleetMembership:
    """A site's `fleet.group`, which is empty unless it has opted in, and its unreleased days."""

    kind: Literal["fleet_membership"] = "fleet_membership"
    fingerprints: Annotated[list[_Fingerprint], Field(max_length=MAX_GROUP_SIZE)]
    days: _FleetDays


@schema
class FleetOffer:
    """Opens an attempt to sum one group's mask rates of `days`. Its `Contribute` has no payload."""

    kind: Literal["fleet_offer"] = "fleet_offer"
    attempt_id: _AttemptId
    days: _FleetDays


AttemptOffer = Offer | FleetOffer


@schema
class RoundKeys:
    """A client's two X25519 public keys and its commitment to its self-mask seed, for one attempt.

    They are signed with its identity key.
    """

    client_name: SiteName
    identity_public_key: bytes
    mask_public_key: bytes
    channel_public_key: bytes
    seed_commitment: bytes
    signature: bytes


@schema
class Accepted:
    """A client joins the attempt. `keys` is None in clear aggregation."""

    kind: Literal["accepted"] = "accepted"
    keys: RoundKeys | None = None


@schema
class Cohort:
    """The clients that accepted, and how many of their shares reconstruct a secret."""

    kind: Literal["cohort"] = "cohort"
    attempt_id: _AttemptId
    members: Annotated[list[RoundKeys], Field(max_length=MAX_COHORT_SIZE)]
    threshold: int


@schema
class EncryptedShares:
    """The shares of a client's two secrets: a `SHARE_RECORD` for each member of the cohort."""

    kind: Literal["sealed"] = "sealed"
    share_records: bytes


@schema
class Contribute:
    """Starts the task. The payload holds the models.

    Attributes:
        client_count: The size of the sum in clear aggregation. In secure aggregation, a client
            takes that from the signed cohort instead.
        senders: The clients that distributed their shares; empty in clear aggregation.
        share_records: The recipient's `SHARE_RECORD` from each of `senders`, in that order.
    """

    kind: Literal["contribute"] = "contribute"
    attempt_id: _AttemptId
    client_count: Annotated[int, Field(ge=1, le=MAX_CLEAR_COHORT_SIZE)] = 1
    senders: Annotated[tuple[str, ...], Field(max_length=MAX_COHORT_SIZE)] = ()
    share_records: bytes = b""


@schema
class Contribution:
    """A client's result. The payload holds its quantized vector."""

    kind: Literal["words"] = "words"


@schema
class Survivors:
    """The clients whose contributions are in the sum."""

    kind: Literal["survivors"] = "survivors"
    attempt_id: _AttemptId
    client_names: list[str]


@schema
class SurvivorsSignature:
    """A client's signature of the list of survivors that it received."""

    kind: Literal["signed"] = "signed"
    signature: bytes


@schema
class Unmask:
    """Requests shares. `signatures`, by client, proves that all received the same survivors."""

    kind: Literal["unmask"] = "unmask"
    attempt_id: _AttemptId
    signatures: dict[str, bytes]


@schema
class RevealedShares:
    """A share of each survivor's self-mask seed, and of each dropout's mask private key.

    They are concatenated in the order of `Contribute.senders`.
    """

    kind: Literal["shares"] = "shares"
    shares: bytes


@schema
class Publish:
    """Announces a model version. The payload holds its weights."""

    kind: Literal["publish"] = "publish"
    version: Annotated[int, Field(ge=0, lt=2**63)]  # A site stores it as an SQLite integer.
    model: Annotated[FederatedModelConfig, Field(discriminator="kind")]
    checkpoint: Checkpoint | None = None  # None in simulation


@schema
class Received:
    """Acknowledges `Publish`, without revealing whether the client uses the model."""

    kind: Literal["received"] = "received"
    software_version: Annotated[str, Field(pattern=r"^[\w.+!-]{1,40}$")] | None = None


@schema
class SyncHistory:
    """Gives a site `checkpoint` to store or, if that is None, asks for the one that it has.

    `missing_digests` asks for the site's published weights, if their SHA-256 is among them.
    """

    kind: Literal["sync_history"] = "sync_history"
    checkpoint: Checkpoint | None = None
    missing_digests: Annotated[tuple[str, ...], Field(max_length=MAX_RECOVERABLE_VERSIONS)] = ()


@schema
class StoredHistory:
    """A site's checkpoint, if asked for. The payload holds the missing weights, if it has them."""

    kind: Literal["history"] = "history"
    checkpoint: Checkpoint | None = None


@schema
class Rejected:
    """A client declines a request. `reason` is for users, and has no control characters."""

    kind: Literal["refused"] = "refused"
    reason: Annotated[str, Field(max_length=MAX_REASON_LENGTH, pattern=r"^\PC*$")]
    code: RejectionCode = RejectionCode.UNKNOWN

    @classmethod
    def from_error(cls, error: RequestRejectedError) -> Self:
        """Convert `error`, whose text may quote names that the server chose."""
        reason = "".join(filter(str.isprintable, str(error)))
        return cls(reason=reason[:MAX_REASON_LENGTH], code=error.code)


Request = (
    Offer
    | Cohort
    | Contribute
    | Survivors
    | Unmask
    | Publish
    | SyncHistory
    | FleetQuery
    | FleetOffer
)
Reply = (
    Accepted
    | EncryptedShares
    | Contribution
    | SurvivorsSignature
    | RevealedShares
    | Received
    | StoredHistory
    | FleetMembership
    | Rejected
)


class ProtocolMessage(NamedTuple):
    """A header, and a binary payload whose meaning the header's class defines."""

    header: Request | Reply
    payload: bytes = b""

    @property
    def size_bytes(self) -> int:
        """The length of the serialized header and the payload."""
        return len(serialize_header(self.header)) + len(self.payload)


@schema
class _Envelope:
    header: Annotated[Request | Reply, Field(discriminator="kind")]


def serialize_header(header: Request | Reply) -> str:
    """Encode a header as JSON text."""
    return to_json(_Envelope(header=header))


def parse_header(text: object) -> Request | Reply:
    """Decode a peer's header, or raise `RequestRejectedError` if it does not match a schema."""
    if not isinstance(text, str):
        raise RequestRejectedError(RejectionCode.MALFORMED_MESSAGE, "malformed message: no header")
    if text.count(",") >= _MAX_HEADER_VALUES:
        raise RequestRejectedError(
            RejectionCode.MALFORMED_MESSAGE,
            f"malformed message: its header has more than {_MAX_HEADER_VALUES} values",
        )
    try:
        return parse_as(_Envelope, text, "malformed message").header
    except SchemaError as error:
        # The error quotes the peer's input, and is logged.
        escaped = ascii(str(error))[1:-1]
        raise RequestRejectedError(
            RejectionCode.MALFORMED_MESSAGE, escaped[:MAX_REASON_LENGTH]
        ) from None


def parse_state(payload: bytes) -> StateDict:
    """Decode safetensors, or raise `RequestRejectedError` if they are damaged or not finite."""
    try:
        state = load(payload)
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise RequestRejectedError(RejectionCode.MODEL_DAMAGED, "the model is damaged") from None
    if any(array.dtype.kind != "f" for array in state.values()):
        raise RequestRejectedError(
            RejectionCode.MODEL_DAMAGED, "the model has weights that are not floating-point"
        )
    if not is_state_finite(state):
        raise RequestRejectedError(RejectionCode.MODEL_NOT_FINITE, "the model is not finite")
    return state
