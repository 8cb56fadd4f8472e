"""The budget of each track or image across restarts, restorations, moves and changed settings."""

import math
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fedmask.common.errors import StorageError
from fedmask.data.sample import write_sample
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.messages import EvaluateConfig
from fedmask_client.config import DEFAULT_EPSILON
from fedmask_client.privacy import budget
from fedmask_client.privacy.accountant import compute_epsilon
from fedmask_client.privacy.group_source import SiteGroupSource
from fedmask_client.storage.crops import CropStore, LabeledImage
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.erasure import erase_time_range
from fedmask_client.storage.ledger import PrivacySpent
from fedmask_client.storage.review import ReviewLabel
from fedmask_client.storage.slots import Slot
from fedmask_client.storage.splits import DataSplit
from tests.helpers.adapter import (
    STEPS,
    add_images,
    finish_review,
    load_site_config,
    make_adapter_offer,
    run_step,
    run_until_exhausted,
    start_tasks,
)
from tests.helpers.crops import make_colored_crops
from tests.helpers.release import RELEASE_DIRECTORY
from tests.helpers.site import make_track_results

FULLY_SPENT = pytest.approx(DEFAULT_EPSILON, rel=1e-3)


@pytest.fixture
def site(site_directory):
    """A site with 8 images for training and 2 for evaluation."""
    add_images(site_directory, range(10))
    return site_directory


def copy_database(source, target):
    with closing(sqlite3.connect(source)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)


def list_training_charges(site):
    return site.ledger.list_charges(site.ledger.get_current_generation(), DataSplit.TRAINING)


def test_nothing_is_spent_or_written_before_first_charge(site):
    assert site.ledger.get_spent() == PrivacySpent(epsilon=0, budget=None)
    assert not site.ledger.path.exists()


def test_generation_retires_across_restarts_and_new_labels_start_another(site):
    assert run_step(start_tasks(site)).group_count == 8
    assert 0 < site.ledger.get_spent().epsilon < 0.9 * DEFAULT_EPSILON
    add_images(site, range(10, 13))
    assert run_until_exhausted(start_tasks(site)) == [8] * (STEPS - 1)
    add_images(site, range(13, 15))
    assert run_until_exhausted(start_tasks(site)) == [4] * STEPS
    assert site.ledger.get_spent() == PrivacySpent(epsilon=FULLY_SPENT, budget=DEFAULT_EPSILON)


def test_site_without_generation_has_too_few_labels(site):
    tasks = start_tasks(site, "min_labels=9")
    for offer in (make_adapter_offer(), make_adapter_offer(EvaluateConfig())):
        with pytest.raises(RequestRejectedError) as error:
            tasks.check_offer(offer)
        assert error.value.code is RejectionCode.TOO_FEW_LABELS


def test_offer_alone_seals_no_generation(site):
    tasks = start_tasks(site)
    tasks.check_offer(make_adapter_offer())
    add_images(site, range(10, 15))
    assert run_step(tasks).group_count == 12


def test_min_labels_counts_faces(site_directory):
    faces = make_colored_crops(4)
    site_directory.open_crop_store().add_images([LabeledImage(b"0", faces.crops, faces.label)])
    assert run_step(start_tasks(site_directory, "min_labels=4")).group_count == 1


def test_review_delays_the_next_generation_but_not_the_current(site, monkeypatch):
    tasks = start_tasks(site)
    run_step(tasks)
    site.open_crop_store().add_tracks("gate", make_track_results(3))
    site.review.set_labels(dict.fromkeys([11, 12, 13], ReviewLabel.MASK))
    assert [run_step(tasks).group_count for _ in range(STEPS - 1)] == [8] * (STEPS - 1)
    with pytest.raises(RequestRejectedError) as error:
        run_step(tasks)
    assert error.value.code is RejectionCode.LABELING_IN_PROGRESS
    later_time = time.time() + 31
    monkeypatch.setattr("time.time", lambda: later_time)
    assert run_step(tasks).group_count == 3


def test_add_data_delays_a_generation_until_it_ends(site, cli, tmp_path, monkeypatch):
    write_sample(tmp_path / "data", 1)
    tasks = start_tasks(site)
    store_images = CropStore.add_images
    codes = []

    def offer_after_commit(store, images):
        store_images(store, images)
        with pytest.raises(RequestRejectedError) as error:
            run_step(tasks)
        codes.append(error.value.code)

    monkeypatch.setattr(CropStore, "add_images", offer_after_commit)
    assert cli("client", "add-data", site.path, tmp_path / "data").exit_code == 0
    assert codes == [RejectionCode.LABELING_IN_PROGRESS]
    assert run_step(tasks).group_count == 9


def test_slots_over_the_limit_form_the_next_generation(site, monkeypatch):
    monkeypatch.setitem(budget._MAX_GROUPS, DataSplit.TRAINING, 5)
    assert run_until_exhausted(start_tasks(site, "min_labels=1")) == [5] * STEPS + [3] * STEPS


def test_erasing_and_adding_again_renews_nothing(site):
    run_step(start_tasks(site))
    erase_time_range(site, None, -math.inf, math.inf)
    assert site.ledger.get_spent().epsilon == 0
    # This order would move both evaluation images into the training split.
    add_images(site, [4, 9, 0, 1, 2, 3, 5, 6, 7, 8])
    assert run_until_exhausted(start_tasks(site)) == [8] * (STEPS - 1)
    assert site.ledger.get_spent().epsilon == FULLY_SPENT


def test_old_site_database_renews_nothing(site, tmp_path):
    copy_database(site.database.path, tmp_path / "old.db")
    run_until_exhausted(start_tasks(site))
    copy_database(tmp_path / "old.db", site.database.path)
    assert site.ledger.get_spent().epsilon == FULLY_SPENT
    assert run_until_exhausted(start_tasks(site)) == []
    site.ledger.path.unlink()  # The rejected offer has updated the restored database's position.
    assert run_until_exhausted(start_tasks(site)) == []


def test_lost_ledger_is_charged_once_for_any_number_of_offers(site):
    tasks = start_tasks(site)
    run_step(tasks)
    site.ledger.path.unlink()
    generations = set()
    for _ in range(2):
        assert run_until_exhausted(tasks) == []
        generations.add(site.ledger.get_current_generation())
    assert len(generations) == 1


@pytest.mark.parametrize("damage", ["deleted", "outdated"])
def test_lost_charges_spend_the_stored_groups(site, tmp_path, damage):
    tasks = start_tasks(site, "privacy.steps=5")
    run_step(tasks)
    site.ledger.export_to(tmp_path / "old.db")
    run_step(tasks)
    site.ledger.path.unlink()
    if damage == "outdated":
        shutil.copy(tmp_path / "old.db", site.ledger.path)
    assert site.ledger.get_spent().epsilon == DEFAULT_EPSILON
    assert run_until_exhausted(tasks) == []
    assert site.ledger.get_spent().epsilon == DEFAULT_EPSILON
    add_images(site, range(10, 15))
    assert run_until_exhausted(start_tasks(site)) == [4] * STEPS


def test_merging_an_older_export_lowers_no_charge(site, tmp_path):
    tasks = start_tasks(site, "privacy.steps=3")
    run_step(tasks)
    site.ledger.export_to(tmp_path / "export.db")
    run_step(tasks)
    site.ledger.merge_from(tmp_path / "export.db")
    assert run_until_exhausted(tasks) == [8]


def test_merging_diverged_ledgers_adds_their_charges(site, tmp_path):
    run_step(start_tasks(site, "privacy.steps=4"))
    for database_path, name in ((site.database.path, "site.db"), (site.ledger.path, "ledger.db")):
        copy_database(database_path, tmp_path / name)
    run_step(start_tasks(site, "privacy.steps=4"))
    site.ledger.export_to(tmp_path / "export.db")
    for database_path, name in ((site.database.path, "site.db"), (site.ledger.path, "ledger.db")):
        copy_database(tmp_path / name, database_path)
    run_step(start_tasks(site, "privacy.steps=4"))
    site.ledger.merge_from(tmp_path / "export.db")
    assert run_until_exhausted(start_tasks(site, "privacy.steps=4")) == [8]


def test_export_is_not_from_a_ledger_that_was_reverted(site, tmp_path):
    tasks = start_tasks(site)
    run_step(tasks)
    copy_database(site.ledger.path, tmp_path / "old.db")
    run_step(tasks)
    site.ledger.export_to(tmp_path / "export.db")
    assert site.ledger.merge_from(tmp_path / "export.db")
    copy_database(tmp_path / "old.db", site.ledger.path)
    assert not site.ledger.merge_from(tmp_path / "export.db")


def test_track_with_both_slots_in_one_generation_contributes_once(site_directory):
    site_directory.open_crop_store().add_tracks("gate", make_track_results(1))
    add_images(site_directory, range(1))
    finish_review(site_directory, {1: ReviewLabel.MASK})
    tasks = start_tasks(site_directory, "min_labels=1")
    assert run_step(tasks).group_count == 2
    ledger = site_directory.ledger
    generation = ledger.get_current_generation()
    track_digest = ledger.list_digests(generation, DataSplit.TRAINING)[-1]
    slot = Slot(track_digest, DataSplit.TRAINING, is_labeled=False, labeled_face_count=0)
    ledger.add_slots(generation, [slot])
    assert run_step(start_tasks(site_directory, "min_labels=1")).group_count == 2


def test_damaged_export_is_rejected(site, tmp_path):
    (tmp_path / "export.db").write_bytes(b"not a database" * 100)
    with pytest.raises(StorageError, match=r"export\.db"):
        site.ledger.merge_from(tmp_path / "export.db")


@pytest.mark.parametrize(
    "override", ["privacy.epsilon=4", "privacy.delta=1e-9", "privacy.noise=0.9", "privacy.steps=3"]
)
def test_changed_setting_never_exceeds_the_budget(site, override):
    run_step(start_tasks(site, "privacy.epsilon=8", "privacy.steps=12"))
    assert run_until_exhausted(start_tasks(site, override))
    privacy = load_site_config(override).privacy
    assert compute_epsilon(list_training_charges(site), delta=privacy.delta) <= privacy.budget


def test_noise_setting_determines_the_steps(site):
    # Epsilon 8 at delta 1e-5 is mu = 1.666 in Gaussian DP, and each step adds 1 / 1.5² to mu².
    tasks = start_tasks(site, "privacy.epsilon=8", "privacy.noise=1.5")
    assert len(run_until_exhausted(tasks)) == 6


def test_unaffordable_noise_setting_is_named_and_seals_nothing(site):
    with pytest.raises(RequestRejectedError, match=r"privacy\.noise=0\.1"):
        run_step(start_tasks(site, "privacy.noise=0.1"))
    assert run_step(start_tasks(site)).group_count == 8


def test_concurrent_charges_cannot_exceed_the_budget(site):
    start_tasks(site).check_offer(make_adapter_offer())
    thread_count = STEPS + 3
    barrier = threading.Barrier(thread_count, timeout=30)

    def charge_step():
        directory = SiteDirectory(site.path)
        source = SiteGroupSource(directory)
        privacy_budget = budget.PrivacyBudget(load_site_config(), directory.ledger, source)
        privacy_budget.check_training()
        barrier.wait()
        privacy_budget.charge_training()

    with ThreadPoolExecutor(thread_count) as pool:
        futures = [pool.submit(charge_step) for _ in range(thread_count)]
    assert sum(isinstance(future.exception(), RequestRejectedError) for future in futures) == 3
    assert len(list_training_charges(site)) == STEPS


@pytest.mark.parametrize(("epsilon", "step_count"), [(2, 0), (4, 1)])
def test_charges_of_release_ledger_carry_over(tmp_path, epsilon, step_count):
    site = SiteDirectory(shutil.copytree(RELEASE_DIRECTORY / "north", tmp_path / "north"))
    assert site.ledger.get_spent() == PrivacySpent(epsilon=pytest.approx(3.0514, 1e-4), budget=50)
    settings = [f"privacy.epsilon={epsilon}", "privacy.steps=2", "self_training=false"]
    assert run_until_exhausted(start_tasks(site, *settings)) == [19] * step_count
    assert sum(charge.steps for charge in list_training_charges(site)) == 8 + step_count
    add_images(site, range(5))
    assert run_until_exhausted(start_tasks(site, *settings)) == [4, 4]
