"""The record of a round. It needs no NumPy, so that `status` starts quickly."""

from typing import Annotated

from pydantic import Field

from fedmask.common.schema import schema
from fedmask.evaluation.intervals import Interval
from fedmask.federation.privacy_mode import PrivacyMode


@schema
class RoundRecord:
    """The stored outcome of a completed round. A key that a stored record lacks has its default.

    Attributes:
        step_count: The number of secure sums that the candidate results from.
        participants: The clients whose updates are in the sum.
        dropouts: Why each other client did not complete the round, by name.
        mean_weight: The participants' mean weight, from 0 to 1.
        evaluated_count: The number of held-out tracks and images on which the clients evaluated
            both models. It includes their noise.
        accuracy: The new candidate's accuracy, or None without an evaluation.
        accuracy_interval: Its 95% interval, for sampling error and privacy noise together.
        published_accuracy: The accuracy of the model that was published before this round.
        published_accuracy_interval: Its 95% interval.
        reference_accuracy: The new candidate's accuracy on the reference set, if it was checked.
        published_reference_accuracy: The published model's accuracy on that set.
        published_version: The version that was published before this round.
        is_published: Whether the new candidate was published.
        rejection: Why it was not.
        before_sha256: The digest of the weights that the clients received.
        after_sha256: The digest of the weights that the next round starts from.
        uploaded_bytes: The size of all clients' replies, for training and evaluation.
    """

    round_number: Annotated[int, Field(alias="round")]
    privacy_mode: PrivacyMode = PrivacyMode.FULL_MODEL
    step_count: Annotated[int, Field(alias="steps")] = 1
    participants: Annotated[list[str], Field(alias="sites")]
    dropouts: Annotated[dict[str, str], Field(alias="absent")]
    mean_weight: float
    evaluated_count: Annotated[int, Field(alias="scored")]
    accuracy: float | None
    accuracy_interval: Interval | None = None
    published_accuracy: float | None
    published_accuracy_interval: Interval | None = None
    reference_accuracy: float | None = None
    published_reference_accuracy: float | None = None
    published_version: int | None = None
    is_published: Annotated[bool, Field(alias="published")]
    rejection: str | None = None
    before_sha256: str
    after_sha256: str
    uploaded_bytes: int
    duration_seconds: Annotated[float, Field(alias="seconds")]

    def format_summary(self) -> str:
        """Return a one-line summary, for the log and the audit log."""
        evaluation = "not evaluated"
        if self.accuracy is not None:
            accuracy = format_accuracy(self.accuracy, self.accuracy_interval)
            evaluation = f"accuracy {accuracy} on {self.evaluated_count} tracks or images"
        publication = "published" if self.is_published else "not published"
        if self.rejection:
            publication += f": {self.rejection}"
        return f"{len(self.participants)} sites, {evaluation}, {publication}"


def format_accuracy(accuracy: float, interval: Interval | None) -> str:
    """Return text such as `91.0% (95% CI 86.2 to 94.3%)`."""
    if interval is None:
        return f"{accuracy:.1%}"
    return f"{accuracy:.1%} (95% CI {100 * interval.low:.1f} to {interval.high:.1%})"
