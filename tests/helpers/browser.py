"""A headless Chromium that resolves no host but 127.0.0.1."""

import asyncio
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

PHONE_VIEWPORT = {"width": 390, "height": 844}

_LOOPBACK_ONLY_FLAGS = [
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def launch_chromium() -> Iterator[Browser]:
    """Run the system's Chromium for the duration of the block."""
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_LOOPBACK_ONLY_FLAGS
        ) as browser,
    ):
        yield browser


def click_button(scope: Page | Locator, name: str) -> None:
    """Click the button in `scope` whose accessible name is exactly `name`."""
    scope.get_by_role("button", name=name, exact=True).click()


def has_horizontal_overflow(page: Page) -> bool:
    """Return whether the document is wider than the viewport."""
    return bool(page.evaluate("document.documentElement.scrollWidth > innerWidth"))


def read_chart_traces(page: Page, selector: str) -> list[dict[str, Any]]:
    """Wait until plotly.js has drawn the chart at `selector`, and return its traces."""
    expect(page.locator(f"{selector} .scatterlayer .trace").first).to_be_attached()
    return list(page.locator(selector).evaluate("chart => chart.data"))


class SharedBrowser:
    """A Chromium that stays open between tests without occupying the thread's event loop.

    Playwright's sync API leaves its loop registered as the thread's running loop, which makes
    `asyncio.run` fail in unrelated tests. Here it is registered only while a page is open.
    """

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._browser = self._stack.enter_context(launch_chromium())
        self._event_loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        return self

    def __exit__(self, *_: object) -> None:
        with self._register_event_loop():
            self._stack.close()

    @contextmanager
    def open_page(self) -> Iterator[Page]:
        """Open a page in a new context, which has its own cookies and storage."""
        with self._register_event_loop(), self._browser.new_context() as context:
            yield context.new_page()

    @contextmanager
    def _register_event_loop(self) -> Iterator[None]:
        asyncio._set_running_loop(self._event_loop)
        try:
            yield
        finally:
            asyncio._set_running_loop(None)
