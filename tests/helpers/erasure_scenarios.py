"""Erasures that need their own process: on a full file system, or killed with SIGKILL.

python -m tests.helpers.erasure_scenarios SCENARIO DIRECTORY
"""

import errno
import os
import random
import shutil
import signal
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np

from fedmask import Label
from fedmask.storage import database as database_module
from fedmask.storage.disk_reserve import RESERVE_FILE
from fedmask_client.config import RetentionConfig
from fedmask_client.storage import retention
from fedmask_client.storage.crops import LabeledImage
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.erasure import forget_data
from fedmask_client.storage.live_model import SITE_DEFAULT, LiveModel, Selection
from fedmask_client.storage.maintenance import StoreMaintenance
from fedmask_client.storage.store_status import get_store_status
from tests.helpers.crops import make_colored_crops
from tests.helpers.site import get_total_counts, make_track_results
from tests.helpers.site_storage import find_files_containing, list_crop_ciphertexts, list_group_ids

_RETENTION = RetentionConfig(days=14, labeled_days=365, megabytes=2000)
_TUNED_MODEL_BYTES = 2_800_000  # the size of each of a tuned SRNet20's two files
_PROBE_BYTES = 40


def add_tuned_model(site, size_bytes):
    """Store a live tuned model, and return samples of its stored bytes."""
    content = random.Random(0).randbytes(size_bytes)
    model = LiveModel("digest", tuning_inputs="")
    site.open_model_store().add_model(model, content, content)
    site.live_model.set_selections({SITE_DEFAULT: Selection(model=model, reason="")})
    with site.database.open_snapshot() as connection:
        stored = connection.execute("SELECT onnx FROM models").fetchone()["onnx"]
    return [stored[start : start + _PROBE_BYTES] for start in range(0, size_bytes, size_bytes // 9)]


def sample_ciphertexts(site, camera):
    """Return the first and the last bytes of each crop, which are in different pages."""
    ciphertexts = list_crop_ciphertexts(site, camera)
    return [part for item in ciphertexts for part in (item[:_PROBE_BYTES], item[-_PROBE_BYTES:])]


def fill_disk(root):
    """Append to a file until not one byte is free."""
    with (root / "filler").open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(2**16))
        except OSError as error:
            assert error.errno == errno.ENOSPC  # noqa: PT017
    assert shutil.disk_usage(root).free == 0


def erase_on_full_disk(root):
    """Erase and prune repeatedly, with and without `run`'s connections. The disk is refilled."""
    site = SiteDirectory.create(root / "site")
    reserve_bytes = (site.path / RESERVE_FILE).stat().st_size
    store = site.open_crop_store()
    store.add_tracks("gate", make_track_results(1))
    store.add_tracks("old", make_track_results(60, start_time=time.time() - 15 * 86_400))
    store.add_tracks("hall", make_track_results(30))
    crowd = make_colored_crops(200)
    store.add_images([LabeledImage(b"crowd", crowd.crops, np.full(200, Label.mask))])
    model_samples = add_tuned_model(site, _TUNED_MODEL_BYTES)
    assert reserve_bytes < 2 * _TUNED_MODEL_BYTES
    samples = {name: sample_ciphertexts(site, name) for name in ("gate", "old", "hall")}

    fill_disk(root)
    site = SiteDirectory(site.path)
    assert "is full" in get_store_status(site).problems[0]
    assert forget_data(site, "gate", None, None).crop_count == 2
    assert not find_files_containing(site, samples["gate"] + model_samples)

    fill_disk(root)
    StoreMaintenance(site, _RETENTION).prepare_store()
    assert not find_files_containing(site, samples["old"])
    assert len(list_group_ids(site)) == 31

    with site.hold_run_lock():
        site.activity.set_description("starting")
        fill_disk(root)
        assert forget_data(site, None, None, None).crop_count == 260
        assert not find_files_containing(site, samples["hall"])
    assert list_group_ids(site) == []
    assert (site.path / RESERVE_FILE).stat().st_size == reserve_bytes
    assert get_store_status(site).problems == []
    assert site.database.is_intact()


def forget_until_killed(site_path, kill_step):
    """Run `forget` in a child that dies at its `kill_step`th step. Return whether it did.

    A step is the instant before a commit, before a checkpoint, or after one.
    """
    if process_id := os.fork():
        exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        assert exit_code in (0, -signal.SIGKILL)
        return exit_code != 0
    steps = count(1)
    try_checkpoint = database_module._try_checkpoint
    open_connection = database_module.Database._open_connection

    def take_step():
        if next(steps) == kill_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def checkpoint_in_steps(connection):
        take_step()
        is_complete = try_checkpoint(connection)
        take_step()
        return is_complete

    def open_traced_connection(*arguments):
        connection = open_connection(*arguments)
        connection.set_trace_callback(
            lambda sql: sql == "COMMIT" and connection.total_changes and take_step()
        )
        return connection

    site = SiteDirectory(site_path)
    database_module._try_checkpoint = checkpoint_in_steps
    database_module.Database._open_connection = open_traced_connection
    forget_data(site, "gate", None, None)
    os._exit(0)


def kill_at_every_step(root):
    """After each kill, either nothing has happened, or the erasure is reported and finished."""
    retention._MAX_CROPS_PER_COMMIT = 3
    retention._PAUSE_SECONDS = 0
    original = SiteDirectory.create(root / "original")
    for camera in ("gate", "hall"):
        original.open_crop_store().add_tracks(camera, make_track_results(3))
    samples = sample_ciphertexts(original, "gate") + add_tuned_model(original, 50_000)
    outcomes = set()
    for kill_step in count(1):
        site_path = shutil.copytree(original.path, root / str(kill_step))
        is_killed = forget_until_killed(site_path, kill_step)
        site = SiteDirectory(site_path)
        problems = get_store_status(site).problems
        if site.live_model.get_tuned_model():
            outcomes.add("not started")
            assert (len(list_group_ids(site)), get_total_counts(site)["mask"]) == (6, 6)
        else:
            outcomes.add("reported" if problems else "finished")
            assert all("was interrupted" in problem for problem in problems)
            if problems and kill_step % 2:
                StoreMaintenance(site, _RETENTION).prepare_store()
            elif problems:
                forget_data(site, "gate", None, None)
            assert (list_group_ids(site), get_total_counts(site)["mask"]) == ([4, 5, 6], 3)
            assert not find_files_containing(site, samples)
            assert get_store_status(site).problems == []
        assert site.database.is_intact()
        os.truncate(site.database.path, 0)  # `overwrite_page_slack` keeps the file open.
        shutil.rmtree(site_path)
        if not is_killed:
            break
    assert outcomes == {"not started", "reported", "finished"}
    print(f"{kill_step - 1} kills")


if __name__ == "__main__":
    scenarios = {"full_disk": erase_on_full_disk, "kills": kill_at_every_step}
    scenarios[sys.argv[1]](Path(sys.argv[2]))
