"""Error codes that travel between the server and its clients."""

import json
from enum import StrEnum, auto
from typing import override

from fedmask.common.errors import FedmaskError


class RejectionCode(StrEnum):
    """Why a protocol message was rejected. A missing or unrecognized code is `UNKNOWN`."""

    UNKNOWN = auto()

    # The message
    MALFORMED_MESSAGE = auto()
    PROTOCOL_MISMATCH = auto()
    UNEXPECTED_MESSAGE = auto()  # out of order, or for a session that the client does not have
    AGGREGATION_MODE_MISMATCH = auto()
    PRIVACY_MODE_MISMATCH = auto()

    # The model in the payload
    MODEL_DIGEST_MISMATCH = auto()
    MODEL_DAMAGED = auto()
    MODEL_NOT_FINITE = auto()
    MODEL_STATE_MISMATCH = auto()  # the weights do not match the architecture
    MODEL_OUTDATED = auto()  # older than the site's model without a rollback, or rolled back

    # The client's policy
    MODEL_NOT_ALLOWED = auto()
    MODEL_TOO_LARGE = auto()
    TOO_FEW_LABELS = auto()
    LABELING_IN_PROGRESS = auto()  # temporary
    TOO_MANY_EPOCHS = auto()
    TRAINING_TOO_SMALL = auto()  # the batch size, or the examples or steps in an epoch
    NO_NEW_LABELS = auto()
    PRIVACY_BUDGET_EXHAUSTED = auto()
    DAY_NOT_AVAILABLE = auto()  # for the fleet's mask rates
    PEER_KEY_CHANGED = auto()
    PEER_NOT_ALLOWED = auto()
    ROSTER_NOT_APPROVED = auto()
    ROSTER_INCOMPLETE = auto()  # the cohort is a proper subset of the approved roster

    # Secure aggregation
    INVALID_THRESHOLD = auto()
    DUPLICATE_CLIENT = auto()
    INVALID_KEY_SIGNATURE = auto()
    DEGENERATE_KEY = auto()
    OWN_KEYS_MISSING = auto()
    INVALID_SHARES = auto()
    INVALID_PARTICIPANTS = auto()  # too few, without this client, or not from the previous stage
    SURVIVORS_MISMATCH = auto()

    # The result
    TRAINING_FAILED = auto()
    UPDATE_NOT_FINITE = auto()
    INVALID_WEIGHT_SUM = auto()
    LOCAL_ERROR = auto()  # the details stay in the client's log

    @classmethod
    @override
    def _missing_(cls, value: object) -> "RejectionCode":
        return cls.UNKNOWN


class RequestRejectedError(FedmaskError):
    """A protocol message is rejected. Both sides see the text, so it has no paths and no data."""

    def __init__(self, code: RejectionCode, cause: str, remedy: str | None = None) -> None:
        super().__init__(cause, remedy)
        self.code = code


class HttpErrorCode(StrEnum):
    """Why the server refused an HTTP request. A missing or unrecognized code is `UNKNOWN`."""

    UNKNOWN = auto()
    NOT_FOUND = auto()
    NOT_ENROLLED = auto()
    SITE_REVOKED = auto()
    KEY_REPLACED = auto()
    LENGTH_REQUIRED = auto()
    BODY_TOO_LARGE = auto()
    MALFORMED_ENROLLMENT = auto()
    PROTOCOL_MISMATCH = auto()
    INVALID_KEY_PROOF = auto()
    INVITE_UNKNOWN = auto()
    INVITE_EXPIRED = auto()
    INVITE_USED = auto()
    CONNECTION_REPLACED = auto()

    @classmethod
    @override
    def _missing_(cls, value: object) -> "HttpErrorCode":
        return cls.UNKNOWN


def build_http_error_body(code: HttpErrorCode, detail: str) -> dict[str, str]:
    """Return the JSON body of an error response: `detail` for users, and `code` for programs."""
    return {"detail": detail, "code": code.value}


def parse_http_error_code(body: bytes) -> HttpErrorCode:
    """Return the code in an error response's body, which may also come from Flower or a proxy."""
    try:
        return HttpErrorCode(json.loads(body)["code"])
    except (ValueError, KeyError, TypeError):
        return HttpErrorCode.UNKNOWN
