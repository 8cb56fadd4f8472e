"""Fixtures for every test tier. Each imports what it needs, so that unit tests start quickly."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

import fedmask  # noqa: F401 - disables the telemetry of libraries before a test imports them

pytest.register_assert_rewrite("tests.helpers")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
os.environ.update(NO_PROXY="127.0.0.1,localhost", no_proxy="127.0.0.1,localhost")

SAMPLE_IMAGE_COUNT = 30
EXPECT_TIMEOUT_MS = 60_000


@pytest.fixture(scope="session", autouse=True)
def session_state_home(tmp_path_factory):
    """The `XDG_STATE_HOME` of fixtures that outlive a test. The user's secrets are unset."""
    state_home = tmp_path_factory.mktemp("state")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(state_home))
        patch.setenv("FEDMASK_MODEL_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in ("FEDMASK_STORE_KEY", "FEDMASK_PASSPHRASE", "CREDENTIALS_DIRECTORY"):
            patch.delenv(name, raising=False)
        yield state_home


@pytest.fixture(autouse=True)
def state_home(session_state_home):
    """This test's `XDG_STATE_HOME`, so that copies of one stored site do not share a ledger."""
    state_home = Path(tempfile.mkdtemp(dir=session_state_home))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(state_home))
        yield state_home


@pytest.fixture
def cli(capsys):
    """A function that runs `fedmask ARGUMENTS` in this process, and returns a `CliResult`."""
    from fedmask.cli.main import run_cli
    from tests.helpers.cli import CliResult

    def run_command(*arguments):
        capsys.readouterr()
        exit_code = run_cli([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return CliResult(exit_code, captured.out, captured.err)

    return run_command


@pytest.fixture(scope="session")
def real_data():
    """The directory of real datasets that `FEDMASK_TEST_DATA` names."""
    if not os.environ.get("FEDMASK_TEST_DATA"):
        pytest.skip("FEDMASK_TEST_DATA is not set")
    return Path(os.environ["FEDMASK_TEST_DATA"])


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory):
    """30 generated images of eight faces each, with VOC annotations. Do not modify it."""
    from fedmask.data.sample import write_sample

    directory = tmp_path_factory.mktemp("sample")
    write_sample(directory, SAMPLE_IMAGE_COUNT)
    return directory


@pytest.fixture(scope="session")
def detector():
    """A `MaskDetector` with the shipped models."""
    from fedmask import MaskDetector

    return MaskDetector()


@pytest.fixture
def server_directory(tmp_path):
    """A new `ServerDirectory`, whose address is a free loopback port."""
    from fedmask_server.storage.directory import ServerDirectory
    from fedmask_simulation.demo.processes import find_free_port

    return ServerDirectory.create(tmp_path / "server", "127.0.0.1", find_free_port())


@pytest.fixture
def superlink(server_directory):
    """The `SuperLink` of `server_directory`, with its listeners open and no rounds running."""
    from fedmask.config.loader import load_config
    from fedmask_server.config import ServerConfig
    from fedmask_server.service import serve

    with serve(server_directory, load_config(ServerConfig, "server")) as superlink:
        yield superlink


@pytest.fixture
def create_invite(server_directory, tmp_path):
    """A function that invites the site `name` to `server_directory`, and returns the file."""
    from fedmask_server.enrollment import invites

    def write_invite(name, hours=1):
        path = tmp_path / f"{name}.invite"
        invites.create_invite(server_directory, name, hours, path)
        return path

    return write_invite


@pytest.fixture
def site_directory(tmp_path):
    """A new `SiteDirectory` that is enrolled with no server."""
    from fedmask_client.storage.directory import SiteDirectory

    return SiteDirectory.create(tmp_path / "pilot", overrides=["threads=1", "device=cpu"])


@pytest.fixture
def start_site(tmp_path):
    """A function that starts `client run`, and returns its process and its dashboard's URL.

    The output is appended to `tmp_path / "run.log"`. A traceback there fails the test.
    """
    import httpx

    from fedmask_simulation.demo.processes import run_child
    from tests.helpers.waiting import wait_until

    log_path = tmp_path / "run.log"

    def is_dashboard_ready(site):
        try:
            return httpx.get(site.get_run_status().dashboard_url or "").is_success
        except httpx.HTTPError:
            return False

    def start_process(site, *overrides):
        process = stack.enter_context(run_child(log_path, "client", "run", site.path, *overrides))
        wait_until(lambda: is_dashboard_ready(site))
        return process, httpx.URL(site.get_run_status().dashboard_url)

    with ExitStack() as stack:
        yield start_process
    assert "Traceback" not in log_path.read_text()


@pytest.fixture
def rtsp_server(tmp_path):
    """A running `RtspServer`."""
    if not shutil.which("mediamtx"):
        pytest.skip("mediamtx is not installed")
    from tests.helpers.rtsp import run_rtsp_server

    with run_rtsp_server(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def walking_clip():
    """A five-second `Clip`, in which one unmasked and two masked faces cross the frame."""
    from fedmask import Label
    from tests.helpers.rtsp import encode_clip, generate_walking_frames

    return encode_clip(generate_walking_frames([Label.no_mask, Label.mask, Label.mask]))


@pytest.fixture(scope="session")
def shared_browser():
    """The one Chromium of this test process. Tests use `page`."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import expect

    from tests.helpers.browser import SharedBrowser

    expect.set_options(timeout=EXPECT_TIMEOUT_MS)
    with SharedBrowser() as browser:
        yield browser


@pytest.fixture
def page(shared_browser):
    """A page in a new browser context, limited to loopback. A script error fails the test."""
    script_errors = []
    with shared_browser.open_page() as page:
        page.on("pageerror", lambda error: script_errors.append(error.message))
        yield page
    assert not script_errors
