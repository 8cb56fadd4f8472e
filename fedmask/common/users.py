"""The users of a dashboard, and their roles."""

from dataclasses import dataclass
from enum import StrEnum


class Role(StrEnum):
    """What a user may do. Each role includes those before it."""

    VIEWER = "viewer"
    REVIEWER = "reviewer"
    ADMINISTRATOR = "administrator"


@dataclass(frozen=True)
class User:
    """The holder of a dashboard token."""

    name: str
    role: Role

    def has_role(self, role: Role) -> bool:
        """Return whether the user's role is `role` or includes it."""
        roles = list(Role)
        return roles.index(self.role) >= roles.index(role)


OWNER = User("owner", Role.ADMINISTRATOR)
"""The holder of the token in `page.token`."""
