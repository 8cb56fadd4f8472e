"""A real Prometheus scrapes a server and a site, configured as the documentation says."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from datetime import date

import httpx
import pytest

from fedmask import Label
from fedmask_client.cameras.manager import CameraManager
from fedmask_client.dashboard.app import create_site_dashboard
from fedmask_server.dashboard.app import create_dashboard
from fedmask_simulation.demo.processes import find_free_port
from tests.helpers.dashboard import enroll_sites, serve_dashboard
from tests.helpers.fleet_rates import add_fleet_day
from tests.helpers.server import load_server_config, make_round_record
from tests.helpers.site import make_track_results
from tests.helpers.waiting import wait_until

pytestmark = pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Prometheus")


def make_scrape_config(job_name, directory, url):
    return {
        "job_name": job_name,
        "scrape_interval": "1s",
        "authorization": {"credentials_file": str(directory.path / "metrics.token")},
        "static_configs": [{"targets": [f"{url.host}:{url.port}"]}],
    }


@contextmanager
def run_prometheus(work_directory, scrape_configs):
    """Run Prometheus on loopback, and yield a function that evaluates an instant query."""
    config_path = work_directory / "prometheus.yml"
    config_path.write_text(json.dumps({"scrape_configs": scrape_configs}))
    address = f"127.0.0.1:{find_free_port()}"
    command = [
        "prometheus",
        f"--config.file={config_path}",
        f"--storage.tsdb.path={work_directory / 'tsdb'}",
        f"--web.listen-address={address}",
    ]

    def query_values(expression):
        assert process.poll() is None, "Prometheus has exited"
        try:
            response = client.get("/api/v1/query", params={"query": expression})
            response.raise_for_status()
        except httpx.HTTPError:  # It is still starting.
            return []
        return [float(sample["value"][1]) for sample in response.json()["data"]["result"]]

    with httpx.Client(base_url=f"http://{address}") as client, subprocess.Popen(command) as process:
        try:
            yield query_values
        finally:
            process.kill()


def test_prometheus_scrapes_both_roles(server_directory, site_directory, tmp_path):
    enroll_sites(server_directory, ["द्वार"])
    server_directory.rounds.add_round(make_round_record(4))
    add_fleet_day(server_directory, date(2026, 3, 1), 0.6)
    store = site_directory.open_crop_store()
    store.add_tracks("Tür", make_track_results(3, crop_count=0))
    store.add_tracks("Tür", make_track_results(1, Label.no_mask, crop_count=0))
    server_app = create_dashboard(server_directory, load_server_config())
    site_app = create_site_dashboard(site_directory, CameraManager(site_directory, collect=True))
    with (
        serve_dashboard(server_directory, server_app) as server_url,
        serve_dashboard(site_directory, site_app) as site_url,
    ):
        scrape_configs = [
            make_scrape_config("server", server_directory, server_url),
            make_scrape_config("site", site_directory, site_url),
        ]
        with run_prometheus(tmp_path, scrape_configs) as query_values:
            wait_until(lambda: query_values("up") == [1, 1], timeout=60)
            assert query_values('fedmask_rounds_total{job="server"}') == [4]
            assert query_values('fedmask_site_online{site="द्वार"}') == [0]
            assert query_values("fedmask_fleet_mask_rate") == [0.6]
            assert query_values('fedmask_mask_rate{job="site",camera="Tür"}') == [0.75]
