"""The invite file, and the request with which a site redeems it."""

import json
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field

from fedmask.common.schema import schema
from fedmask.federation.key_rotation import RotationChain
from fedmask.federation.site_name import SiteName

ENROLLMENT_PATH = "/v1/enrol"
MAX_ENROLLMENT_BYTES = 2**18
"""The limit of a request or a response, which fits `MAX_ROTATION_COUNT` rotations."""


@schema
class Invite:
    """A single-use token for one site, with the server's URL and its CA certificate in PEM."""

    format_version: Literal[1] = 1
    site: SiteName
    address: Annotated[str, Field(pattern=r"^https://[\w.:\[\]-]+$")]
    ca_certificate: str
    token: str
    expires: AwareDatetime


@schema
class EnrollmentRequest:
    """Redeems an invite. The defaults describe a version 1 site, so that it can be told to upgrade.

    Attributes:
        protocol_version: The site's protocol version.
        token: The invite's token.
        public_key: The public identity key in PEM that the site registers.
        signature: That key's signature of `build_enrollment_statement`. Without it, an invited
            site could register another site's key, and so block that site's enrollment.
        rotations: The rotations that led to `public_key`. If the site is enrolled with one of
            their keys, the server replaces it.
    """

    protocol_version: int = 1
    token: str
    public_key: Annotated[bytes, Field(alias="identity")]
    signature: bytes = b""
    rotations: RotationChain = ()


def build_enrollment_statement(token: str, public_key: bytes) -> bytes:
    """Return the bytes that a site signs to prove that it has the private half of `public_key`."""
    return json.dumps(["fedmask v2 enrollment", token, public_key.hex()]).encode()
