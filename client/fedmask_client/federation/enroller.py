"""Keeping a running site's key registered with its server."""

import time
from collections.abc import Callable
from contextlib import suppress

import httpx

from fedmask.common.retry import ExponentialBackoff
from fedmask_client.federation.connection_errors import describe_connection_error
from fedmask_client.federation.enrollment_requests import (
    EnrollmentError,
    EnrollmentRejectedError,
    redeem_invite,
)
from fedmask_client.storage.directory import SiteDirectory

_INITIAL_DELAY_SECONDS = 2
_MAX_DELAY_SECONDS = 3600


class Enroller:
    """Sends the enrollment requests of `directory`, which has an invite. `clock` is in seconds."""

    def __init__(
        self, directory: SiteDirectory, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._directory = directory
        self._clock = clock
        # Each request is a row in the sent log, and a revoked site may run for years.
        self._backoff = ExponentialBackoff(
            initial_seconds=_INITIAL_DELAY_SECONDS, max_seconds=_MAX_DELAY_SECONDS
        )
        self._next_request_time = clock()
        self._description = ""

    def ensure_enrolled(self) -> None:
        """Redeem the invite unless that is done. It raises as `redeem_invite` does."""
        if not self._directory.enrollment.is_enrolled():
            redeem_invite(self._directory, self._directory.invite)
            self._directory.enrollment.mark_enrolled()

    def handle_connected(self) -> None:
        """Repeat the site's rotations, which its peers need and a restored server may lack."""
        self._backoff.reset()
        self._next_request_time = self._clock()
        directory = self._directory
        if directory.read_key_history().get_chain(directory.invite.site, directory.public_key_pem):
            with suppress(EnrollmentError):  # The connection reports a revocation itself.
                redeem_invite(directory, directory.invite)

    def recover_enrollment(self) -> str:
        """Register a key that the server does not accept, and describe the outcome for the user.

        This delivers a rotation that the server has missed. The requests have exponential backoff.
        """
        if self._clock() < self._next_request_time:
            return self._description
        if (
            self._directory.identity.read_key().public_key()
            != self._directory.identity_key.public_key()
        ):
            return "this site's key has just changed"  # The supervisor restarts the process.
        try:
            redeem_invite(self._directory, self._directory.invite)
            self._description = "it has just registered this site's key"
        except EnrollmentRejectedError as error:
            self._description = f"{error.reason}; {error.remedy}"
        except EnrollmentError as error:
            self._description = str(error)
        except httpx.HTTPError as error:
            self._description = describe_connection_error(error)
        self._next_request_time = self._clock() + self._backoff.get_next_delay()
        return self._description
