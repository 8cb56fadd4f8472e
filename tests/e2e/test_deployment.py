"""A server and its sites as separate processes, over TLS."""

import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import torch

from fedmask.common.issues import IssueCollector
from fedmask.config.loader import load_config
from fedmask.data.loader import read_dataset
from fedmask.data.sample import generate_sample_portrait
from fedmask.federation.adapter import list_adapter_names
from fedmask.models.serialization import ModelFile
from fedmask.vision.crops import extract_crops
from fedmask.vision.images import write_image
from fedmask.vision.labels import Label
from fedmask.weights import CLASSIFIER
from fedmask_client.federation.enrollment import join_federation
from fedmask_client.models.ingestion import add_data
from fedmask_client.storage.directory import SiteDirectory
from fedmask_server.federation.initialization import create_starting_model
from fedmask_server.federation.monitor import WaitCause
from fedmask_server.federation.state import ServerState
from fedmask_simulation.config import SimulationConfig
from fedmask_simulation.demo.processes import redirect_state_home
from fedmask_simulation.federation.runner import run_federation
from tests.helpers.assertions import assert_states_equal
from tests.helpers.config import TINY_CLASSIFIER
from tests.helpers.deployment import SITE_OVERRIDES, get_log_path, run_service
from tests.helpers.waiting import wait_until

SEED = 5
SITE_NAMES = ["a", "b", "c"]
FULL_MODEL = "privacy.mode=full_model"
# Every site has at least `cap` training faces. The simulator then weighs them alike too.
FULL_MODEL_OVERRIDES = [
    *TINY_CLASSIFIER,
    FULL_MODEL,
    "start=scratch",
    f"seed={SEED}",
    "lr=0.003",
    "decay=false",
    "cap=64",
    "batch_size=16",
    "bits=8",  # A simulator does not know the weights in its first round, and would choose 16.
    "strategy=fedadam",
    "gates=false",
    "min_scored=0",
    "margin=1",
]
SEEDED_SITE_SCRIPT = f"""
import pathlib, sys
from fedmask_client.federation.worker import run_training_worker
run_training_worker(pathlib.Path(sys.argv[1]), [], seed={SEED})
"""
SERVER_TIMEOUT_SECONDS = 240
# A fifth are held out, which must be enough to stand out from the evaluation's noise.
CROPS_PER_SITE = 60


@pytest.fixture
def full_model_sites(create_invite, sample_directory, tmp_path):
    """Three sites with 12 to 16 images each. They join while the server is not running."""
    images = read_dataset(sample_directory).images
    directories = []
    for name, partition in zip(SITE_NAMES, [images[:12], images[8:22], images[14:]], strict=True):
        overrides = [*SITE_OVERRIDES, FULL_MODEL]
        directory = join_federation(create_invite(name), tmp_path / name, overrides)
        add_data(directory.open_crop_store(), partition, IssueCollector())
        directories.append(directory)
    return directories


@pytest.fixture
def default_sites(cli, create_invite, tmp_path):
    """Three sites with the default privacy settings, set up with an administrator's commands."""
    rng = np.random.default_rng(SEED)
    for name in SITE_NAMES:
        dataset = tmp_path / f"{name}-crops"
        for index in range(CROPS_PER_SITE):
            label = (Label.no_mask, Label.mask)[index % 2]
            bgr, xyxy = generate_sample_portrait(label, 0.5, rng)
            (crop,) = extract_crops(bgr, xyxy[None] + rng.normal(0, 2, 4))
            write_image(dataset / label.name / f"{index}.jpg", crop)
        path = tmp_path / name
        overrides = [*SITE_OVERRIDES, "tune_after=null"]
        assert cli("client", "join", create_invite(name), path, *overrides).exit_code == 0
        assert cli("client", "add-data", path, dataset, "--json").json["stored"] == CROPS_PER_SITE
    return [SiteDirectory(tmp_path / name) for name in SITE_NAMES]


@contextmanager
def run_seeded_site(site):
    with subprocess.Popen([sys.executable, "-c", SEEDED_SITE_SCRIPT, site.path]) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def use_one_torch_thread():
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(original_thread_count)


def kill_process(process):
    process.kill()
    process.wait()


def assert_server_exits(process, server_directory):
    assert process.wait(SERVER_TIMEOUT_SECONDS) == 0, get_log_path(server_directory).read_text()


def approve_roster(cli, server_directory, sites):
    """Compare the proposed roster's codes, and approve it, as the administrators do."""

    def list_proposals():
        return [cli("client", "approve", site.path, "--json").json["proposed"] for site in sites]

    wait_until(lambda: all(list_proposals()))
    (code,) = {proposal["code"] for proposal in list_proposals()}
    wait_until(lambda: code in server_directory.activity.get_description())
    assert not server_directory.rounds.list_rounds()
    for site in sites:
        assert cli("client", "approve", site.path, code, "--json").json["approved"]["code"] == code


@pytest.mark.slow
def test_approved_full_model_deployment_matches_simulation_across_a_server_restart(
    server_directory, full_model_sites, cli
):
    sites = full_model_sites
    with ExitStack() as stack:
        for site in sites:
            stack.enter_context(run_seeded_site(site))
        with run_service(server_directory, *FULL_MODEL_OVERRIDES, "rounds=1") as server:
            approve_roster(cli, server_directory, sites)
            assert_server_exits(server, server_directory)
        with run_service(server_directory, *FULL_MODEL_OVERRIDES, "rounds=3") as server:
            assert_server_exits(server, server_directory)

    overrides = [*FULL_MODEL_OVERRIDES, "rounds=3", "device=cpu"]
    config = load_config(SimulationConfig, "simulate", overrides)
    partitions = {site.invite.site: site.open_crop_store() for site in sites}
    with use_one_torch_thread():  # The order of a reduction depends on the number of threads.
        initial = ServerState.from_model(create_starting_model(config))
        simulated = run_federation(initial, partitions, config)

    assert (simulated.candidate["0.0.weight"] != initial.candidate["0.0.weight"]).all()
    for directory in (server_directory, *sites):
        assert_states_equal(ModelFile.load(directory.model_path).state, simulated.candidate)
    history = server_directory.rounds.list_rounds()
    assert [record.participants for record in history] == [SITE_NAMES] * 3
    privacy = cli("client", "status", sites[0].path, "--json").json["privacy"]
    assert privacy == {"mode": "full_model", "epsilon": None, "budget": None}


def test_default_federation_spends_each_budget_once_although_a_site_moves(
    server_directory, default_sites, cli, tmp_path, monkeypatch
):
    """Starting the processes is slow, so this one test follows a federation to its end."""
    site_a, site_b, site_c = default_sites
    site_privacy = site_a.load_config().privacy
    monkeypatch.setenv("FEDMASK_PASSPHRASE", "a passphrase for the move")

    def get_server_status():
        return cli("server", "status", server_directory.path, "--json").json

    def get_epsilon(site):
        return cli("client", "status", site.path, "--json").json["privacy"]["epsilon"]

    def get_wait_cause():
        reason = server_directory.activity.get_wait_reason()
        return reason.cause if reason else None

    with ExitStack() as stack:
        # The shipped starting model exceeds this target after one round.
        server = stack.enter_context(run_service(server_directory, "target=0.01"))
        stack.enter_context(run_service(site_a))
        stack.enter_context(run_service(site_b))
        wait_until(lambda: "2 of the 3 needed" in get_server_status()["activity"])
        assert get_wait_cause() is WaitCause.TOO_FEW_CLIENTS
        assert get_epsilon(site_a) == 0

        site_c_process = stack.enter_context(run_service(site_c))
        wait_until(lambda: get_wait_cause() is WaitCause.TARGET_REACHED, SERVER_TIMEOUT_SECONDS)
        status = get_server_status()
        assert "paused at the target" in status["activity"]
        assert status["round"] == 1
        assert [site["online"] for site in status["sites"]] == [True, True, True]
        epsilon_before_move = get_epsilon(site_c)
        assert 0 < epsilon_before_move <= site_privacy.budget

        backup_path = tmp_path / "c.backup"
        kill_process(site_c_process)
        assert cli("client", "backup", site_c.path, "--out", backup_path).exit_code == 0
        kill_process(server)
        status = get_server_status()
        assert not status["running"]
        assert [site["online"] for site in status["sites"]] == [False, False, False]
        shutil.rmtree(site_c.path)
        shutil.rmtree(site_c.state_path)

        with redirect_state_home(tmp_path / "other-machine"):
            result = cli("client", "restore", backup_path, tmp_path / "moved", "--moved")
            assert result.exit_code == 0, result.stderr
            moved_site = SiteDirectory(tmp_path / "moved")
            assert get_epsilon(moved_site) == epsilon_before_move
            stack.enter_context(run_service(moved_site))
            # One long round is quicker than several, and the budgets end within it.
            with run_service(server_directory, "rounds=500", "steps=1000") as server:
                assert_server_exits(server, server_directory)
            epsilons = [get_epsilon(moved_site)]
        epsilons += [get_epsilon(site_a), get_epsilon(site_b)]

    history = server_directory.rounds.list_rounds()
    message = f"Stopping after {len(history)} of 500 rounds: too few sites have privacy budget left"
    assert message in get_log_path(server_directory).read_text()
    assert [record.participants for record in history] == [SITE_NAMES] * len(history)
    assert sum(record.step_count for record in history) == site_privacy.steps
    assert all(0.99 * site_privacy.budget < value <= site_privacy.budget for value in epsilons)

    start = ModelFile.load(CLASSIFIER).state
    published = ModelFile.load(server_directory.model_path).state
    changed_names = {name for name in start if not np.array_equal(start[name], published[name])}
    assert changed_names == set(list_adapter_names(start))
    for site in (site_a, site_b, moved_site):
        assert_states_equal(ModelFile.load(site.model_path).state, published)
    for log_path in tmp_path.glob("*.log"):
        assert "Traceback" not in log_path.read_text()
