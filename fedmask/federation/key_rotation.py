"""Replacing a site's identity key: the statements that the server and the peers verify."""

import json
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated

from pydantic import Field

from fedmask.common.schema import schema
from fedmask.crypto.identity import (
    IdentityKey,
    serialize_public_key,
    sign_message,
    verify_signature,
)
from fedmask.federation.site_name import SiteName

KEY_ROTATIONS_PATH = "/v1/key-rotations"
MAX_ROTATION_COUNT = 200
"""The rotations under one site name. It bounds the size of a request, and of the server's table."""

_MAX_KEY_BYTES = 256
_KeyBytes = Annotated[bytes, Field(max_length=_MAX_KEY_BYTES)]


@schema
class KeyRotation:
    """The statement, signed with `previous_public_key`, that `public_key` replaces it."""

    site_name: SiteName
    previous_public_key: _KeyBytes
    public_key: _KeyBytes
    signature: _KeyBytes


RotationChain = Annotated[tuple[KeyRotation, ...], Field(max_length=MAX_ROTATION_COUNT)]
"""One site's rotations, oldest first."""


@schema
class RotationsRequest:
    """Asks for the rotations of `site_name`. Only an enrolled site's key may sign it."""

    site_name: SiteName
    public_key: _KeyBytes
    signature: _KeyBytes


@schema
class RotationsResponse:
    """The rotations that the server has recorded for a site. The recipient verifies them."""

    rotations: RotationChain


def sign_rotation(site_name: str, previous_key: IdentityKey, public_key: bytes) -> KeyRotation:
    """State that `public_key` replaces `previous_key` as the key of `site_name`."""
    previous_public_key = serialize_public_key(previous_key.public_key())
    statement = _build_rotation_statement(site_name, previous_public_key, public_key)
    return KeyRotation(
        site_name=site_name,
        previous_public_key=previous_public_key,
        public_key=public_key,
        signature=sign_message(previous_key, statement),
    )


def verify_rotation_chain(
    rotations: Sequence[KeyRotation], site_name: str, public_key: bytes
) -> bool:
    """Return whether `rotations` are consecutive, signed for `site_name`, and end at `public_key`.

    No key may appear twice, so a replaced key never becomes valid again. An empty chain is valid.
    """
    keys = [*(rotation.previous_public_key for rotation in rotations), public_key]
    return len(set(keys)) == len(keys) and all(
        rotation.site_name == site_name
        and rotation.public_key == next_key
        and verify_signature(
            key, rotation.signature, _build_rotation_statement(site_name, key, next_key)
        )
        for rotation, (key, next_key) in zip(rotations, pairwise(keys), strict=True)
    )


def build_rotations_request_statement(site_name: str) -> bytes:
    """Return the bytes that `RotationsRequest.signature` signs."""
    return json.dumps(["fedmask v2 rotations request", site_name]).encode()


def _build_rotation_statement(site_name: str, previous_key: bytes, next_key: bytes) -> bytes:
    fields = ["fedmask v2 key rotation", site_name, previous_key.hex(), next_key.hex()]
    return json.dumps(fields).encode()
