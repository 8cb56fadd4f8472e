"""Regenerates the screenshots in `docs/images`, from the generated sample.

python -m docs.screenshots OUT [site] [operator] [report]
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from enum import StrEnum, auto
from fractions import Fraction
from pathlib import Path
from typing import Annotated

import typer
from playwright.sync_api import Page

from fedmask.data.sample import write_sample
from fedmask.vision.images import read_image
from fedmask.vision.video import VideoFrame, VideoWriter
from fedmask_client.cameras.addresses import parse_camera_address
from fedmask_client.cameras.editing import add_camera
from fedmask_client.status import get_site_status
from fedmask_client.storage.directory import SiteDirectory
from fedmask_server.storage.directory import ServerDirectory
from fedmask_simulation.demo.dataset import generate_demo_dataset
from fedmask_simulation.demo.deployment import store_faces
from fedmask_simulation.demo.processes import find_free_port, run_child
from tests.helpers.browser import launch_chromium
from tests.helpers.deployment import (
    SITE_OVERRIDES,
    create_deployment,
    has_spent_budgets,
    run_service,
    set_state_home,
)
from tests.helpers.waiting import wait_until

_IMAGE_DIRECTORY = Path(__file__).with_name("images")
_SITE_COUNT = 3
_SAMPLE_IMAGE_COUNT = 30
_TIMEOUT_SECONDS = 600
_RENDER_DELAY_MS = 1500
_VIDEO_FPS = 2
_VIDEO_SECONDS = 300
_CAMERA_SETTINGS = {
    "exclude": [[[0, 0], [0.27, 0], [0.24, 0.48], [0, 0.52]]],
    "line": [[0.76, 0.06], [0.74, 0.94]],
    "direction": "right",
}
_SWEEP_OVERRIDES = [
    "clients=3",
    "holdout=0",
    "strategy=fedavg,nesterov",
    "rounds=12",
    "batch_size=8",
    "model.size=32",
    "dev=0.2",
]


class Screenshot(StrEnum):
    """The stems of the files in `docs/images`."""

    SITE = auto()
    OPERATOR = auto()
    REPORT = auto()


@contextmanager
def capture_page(screenshot: Screenshot, url: str, *, full_page: bool = False) -> Iterator[Page]:
    """Open `url`, let the block prepare the page, and then save `screenshot`."""
    with launch_chromium() as browser:
        page = browser.new_page(viewport={"width": 1100, "height": 700})
        page.set_default_timeout(1000 * _TIMEOUT_SECONDS)
        page.goto(url)
        yield page
        page.wait_for_timeout(_RENDER_DELAY_MS)
        page.screenshot(path=_IMAGE_DIRECTORY / f"{screenshot}.png", full_page=full_page)


def capture_site(work_directory: Path) -> None:
    """Run a site whose camera shows a sample image, and capture its camera editor."""
    set_state_home(work_directory)
    write_sample(work_directory / "sample", 1)
    bgr = read_image(next((work_directory / "sample").glob("*.jpg")))
    video_path = work_directory / "entrance.mp4"
    with VideoWriter(video_path, Fraction(_VIDEO_FPS)) as writer:
        for index in range(_VIDEO_FPS * _VIDEO_SECONDS):
            writer.write(VideoFrame(bgr, index / _VIDEO_FPS))
    site = SiteDirectory.create(work_directory / "site", overrides=SITE_OVERRIDES)
    # The page shows the display address, which must not be a path of this machine.
    address = parse_camera_address(str(video_path))._replace(display_address=video_path.name)
    add_camera(site, address, name="Entrance", settings=_CAMERA_SETTINGS)
    with run_service(site):
        wait_until(lambda: get_site_status(site).cameras[0].state == "watching", _TIMEOUT_SECONDS)
        with capture_page(Screenshot.SITE, f"{site.get_run_status().dashboard_url}") as page:
            page.wait_for_selector("#views img")
            page.get_by_role("button", name="Edit Entrance").click()
            page.wait_for_selector("#stage-message:empty")
            page.get_by_role("button", name="Add counting hours").click()
            page.locator("#stage .zone-exclude").click()


def capture_operator(work_directory: Path) -> None:
    """Create a federation, and capture its dashboard."""
    server, sites = create_deployment(work_directory, find_free_port(), _SITE_COUNT, [])
    # The sample's few images alone would leave the accuracy to the privacy noise.
    for site, faces in zip(sites, generate_demo_dataset(_SITE_COUNT, 0).site_faces, strict=True):
        store_faces(site, faces)
    capture_federation(server, sites)


def capture_federation(server: ServerDirectory, sites: Sequence[SiteDirectory]) -> None:
    """Run a federation until its sites have spent their budgets, and capture its dashboard."""
    with ExitStack() as stack:
        stack.enter_context(run_service(server))
        for site in sites:
            stack.enter_context(run_service(site))
        wait_until(lambda: server.is_running() and has_spent_budgets(server), _TIMEOUT_SECONDS)
        url = f"{server.get_run_status().dashboard_url}"
        with capture_page(Screenshot.OPERATOR, url, full_page=True) as page:
            page.wait_for_selector("#accuracy-chart .point")


def capture_report(work_directory: Path) -> None:
    """Simulate two strategies on the sample, and capture the HTML report."""
    dataset = work_directory / "sample"
    write_sample(dataset, _SAMPLE_IMAGE_COUNT)
    run_directory = work_directory / "run"
    log_path = work_directory / "run.log"
    with run_child(log_path, "simulate", dataset, "--out", run_directory, *_SWEEP_OVERRIDES) as run:
        assert run.wait(_TIMEOUT_SECONDS) == 0, f"see {log_path}"
    with capture_page(Screenshot.REPORT, (run_directory / "report.html").as_uri()) as page:
        page.wait_for_selector("img")


def main(
    work_directory: Path, screenshots: Annotated[list[Screenshot] | None, typer.Argument()] = None
) -> None:
    """Capture SCREENSHOTS, by default all, each from a new subdirectory of WORK_DIRECTORY."""
    capture_functions = {
        Screenshot.SITE: capture_site,
        Screenshot.OPERATOR: capture_operator,
        Screenshot.REPORT: capture_report,
    }
    for screenshot in screenshots or Screenshot:
        capture_functions[screenshot](work_directory.absolute() / screenshot)


if __name__ == "__main__":
    typer.run(main)
