"""Role-based access to a dashboard's routes. A route is for administrators unless it says so."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, Request

from fedmask.common.users import Role, User

_ROLE_ATTRIBUTE = "minimum_role"


def allow_role[Endpoint: Callable[..., object]](role: Role) -> Callable[[Endpoint], Endpoint]:
    """Return a decorator that opens a route to `role`, and to the roles that include it."""

    def set_minimum_role(endpoint: Endpoint) -> Endpoint:
        setattr(endpoint, _ROLE_ATTRIBUTE, role)
        return endpoint

    return set_minimum_role


def get_minimum_role(request: Request) -> Role:
    """Return the lowest role that may call the route of `request`."""
    return Role(getattr(request.scope["endpoint"], _ROLE_ATTRIBUTE, Role.ADMINISTRATOR))


def get_current_user(request: Request) -> User:
    """Return the user whose token has authorized `request`."""
    user: User = request.state.user
    return user


CurrentUser = Annotated[User, Depends(get_current_user)]
