"""The commands that give and revoke access to the dashboard."""

from datetime import datetime
from typing import Annotated
from urllib.parse import urlsplit

import typer

from fedmask.cli.options import JsonOption
from fedmask.cli.output import print_report
from fedmask.common.errors import ConfigError
from fedmask.common.users import Role
from fedmask_client.cli.options import SitePathArgument, open_site

UserNameArgument = Annotated[str, typer.Argument(metavar="NAME", help="The user's name.")]


def add_user(
    site_path: SitePathArgument,
    name: UserNameArgument,
    role: Annotated[
        Role, typer.Option(help="A viewer sees no images, and a reviewer also labels faces.")
    ] = Role.VIEWER,
    url: Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="The dashboard's address at a reverse proxy."),
    ] = None,
    *,
    as_json: JsonOption = False,
) -> None:
    """Give a named user a personal link to the dashboard."""
    directory = open_site(site_path)
    page_url = None
    if url is not None:
        page_url = _normalize_page_url(url)
    elif port := directory.activity.get_dashboard_port():
        page_url = f"http://127.0.0.1:{port}/"
    token = directory.users.add_user(name, role)
    note = "The token is shown only now."
    if page_url is None:
        note += " Append ?token=TOKEN to the dashboard's address."
    link = f"{page_url}?token={token}" if page_url else None
    report = {"name": name, "role": role, "token": token, "page": link, "note": note}
    print_report(report, as_json=as_json)


def remove_user(site_path: SitePathArgument, name: UserNameArgument) -> None:
    """Revoke a user's link. The user's labels are kept."""
    open_site(site_path).users.remove_user(name)
    print(f"Revoked the link of {name}.")


def show_users(site_path: SitePathArgument, *, as_json: JsonOption = False) -> None:
    """List the dashboard's users, and count their labels."""
    directory = open_site(site_path)
    label_counts = directory.labeled_tracks.count_by_user()
    users = [
        {
            "name": user.name,
            "role": user.role,
            "added": datetime.fromtimestamp(user.created_time).astimezone().date().isoformat(),
            "labels": label_counts.get(user.name, 0),
        }
        for user in directory.users.list_users()
    ]
    print_report({"users": users}, as_json=as_json)


def _normalize_page_url(url: str) -> str:
    """Return `url` with a trailing slash, or raise `ConfigError` if it cannot take a token."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname)
    except ValueError:
        is_valid = False
    if not is_valid or "?" in url or "#" in url:
        raise ConfigError(
            "--url is not an HTTP address without a query", "write it as https://example.org/masks/"
        )
    return url.removesuffix("/") + "/"
