"""The audits, the conditions under which each runs, and the outcomes that are expected."""

from dataclasses import dataclass
from enum import StrEnum, auto

SIGNIFICANCE = 0.001
"""The level of the tests for a leak, and so the chance that a shuffled control fails."""


class AuditKind(StrEnum):
    """The subcommands of `fedmask audit`."""

    MEMBERSHIP = auto()
    INVERSION = auto()
    EPSILON = auto()


class Condition(StrEnum):
    """The site as it is deployed, and the two controls.

    `NO_NOISE` must fail, or else the attack is too weak to find a leak. `SHUFFLED` scores the same
    attack against a random membership, and must pass, or else the audit reports false leaks.
    """

    DEPLOYED = auto()
    NO_NOISE = auto()
    SHUFFLED = auto()


class Outcome(StrEnum):
    """`FAIL` means that the attack achieved more than the audit allows."""

    PASS = auto()
    FAIL = auto()


@dataclass(frozen=True, kw_only=True)
class Check:
    """One condition's outcome. `expected` is None if no guarantee determines it."""

    condition: Condition
    outcome: Outcome
    expected: Outcome | None

    @property
    def is_unexpected(self) -> bool:
        """Whether the outcome makes the command exit with status 1."""
        return self.expected not in (None, self.outcome)


def create_checks(leaks: dict[Condition, bool], *, has_guarantee: bool) -> list[Check]:
    """Pair each condition's outcome with the expected one."""
    expected = {
        Condition.DEPLOYED: Outcome.PASS if has_guarantee else None,
        Condition.NO_NOISE: Outcome.FAIL,
        Condition.SHUFFLED: Outcome.PASS,
    }
    return [
        Check(
            condition=condition,
            outcome=Outcome.FAIL if leaks[condition] else Outcome.PASS,
            expected=expected[condition],
        )
        for condition in Condition
    ]
