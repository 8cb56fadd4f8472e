"""The routes of the Users tab, which only administrators may call."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Body

from fedmask.common.users import Role, User
from fedmask_client.storage.directory import SiteDirectory


@dataclass(frozen=True, kw_only=True)
class UserResponse:
    """A named user. `created_time` is in Unix time."""

    name: str
    role: Role
    created_time: float
    label_count: int


def create_user_router(directory: SiteDirectory) -> APIRouter:
    """Create the routes that list, add and remove users."""
    router = APIRouter()

    @router.get("/api/users")
    def list_users() -> list[UserResponse]:
        label_counts = directory.labeled_tracks.count_by_user()
        return [
            UserResponse(**vars(user), label_count=label_counts.get(user.name, 0))
            for user in directory.users.list_users()
        ]

    @router.post("/api/users")
    def add_user(user: User) -> dict[str, str]:
        return {"token": directory.users.add_user(user.name, user.role)}

    @router.post("/api/users/remove")
    def remove_user(name: Annotated[str, Body(embed=True)]) -> None:
        directory.users.remove_user(name)

    return router
