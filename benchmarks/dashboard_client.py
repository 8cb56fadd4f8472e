"""Requests to a running site's dashboard."""

from typing import Self

import httpx

from fedmask_client.storage.directory import SiteDirectory


class DashboardClient:
    """An authenticated HTTP client. It follows the dashboard to its new port after a restart."""

    def __init__(self, site: SiteDirectory) -> None:
        self._site = site
        headers = {"Authorization": f"Bearer {site.dashboard_token}"}
        self._client = httpx.Client(headers=headers, trust_env=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def get(self, path: str, params: dict[str, str] | None = None) -> httpx.Response:
        """Send a GET request, and raise `httpx.HTTPError` unless it succeeds."""
        return self._client.get(self._get_url(path), params=params).raise_for_status()

    def get_predicted_labels(self) -> dict[int, str]:
        """Return the predicted label's name for each track of the review grid, by track ID."""
        return {track["id"]: track["guess"] for track in self.get("/api/review").json()["tracks"]}

    def post_labels(self, labels: dict[int, str]) -> httpx.Response:
        """Label tracks by ID, and raise `httpx.HTTPError` unless the site has stored the labels."""
        return self._client.post(self._get_url("/api/labels"), json=labels).raise_for_status()

    def _get_url(self, path: str) -> str:
        return f"http://127.0.0.1:{self._site.activity.get_dashboard_port()}{path}"
