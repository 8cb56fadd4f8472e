"""Serving a dashboard without its service, and filling a server directory for it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import httpx
from fastapi import FastAPI

from fedmask.crypto.identity import generate_identity_key, serialize_public_key
from fedmask.storage.state_directory import StateDirectory
from fedmask.web.dashboard import open_dashboard_listener
from fedmask.web.listeners import serve_app
from fedmask_server.storage.directory import ServerDirectory


@contextmanager
def serve_dashboard(directory: StateDirectory, app: FastAPI) -> Iterator[httpx.URL]:
    """Serve `app` as `run` would, and yield its URL. A second call reuses the port."""
    with (
        directory.hold_run_lock(),
        open_dashboard_listener(directory, None) as listener,
        serve_app(app, listener),
    ):
        yield httpx.URL(directory.get_run_status().dashboard_url or "")


def enroll_sites(directory: ServerDirectory, names: Iterable[str]) -> None:
    """Store each of `names` as an enrolled site, with a new key."""
    with directory.database.open_transaction():
        for name in names:
            directory.sites.add_invite(name, f"digest of {name}", 0)
            directory.sites.set_key(
                name, serialize_public_key(generate_identity_key().public_key())
            )
