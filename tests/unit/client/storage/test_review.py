from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fedmask import Label
from fedmask_client.storage.review import ReviewLabel
from tests.helpers.crops import make_colored_crops
from tests.helpers.review import read_labels
from tests.helpers.site import get_total_counts, make_track_results
from tests.helpers.site_storage import add_labeled_images

UNKNOWN_TRACK_ID = 99


@pytest.fixture
def store(site_directory):
    """A store with ten tracks. Track 10 is in the evaluation split, and 9 in the training split."""
    store = site_directory.open_crop_store()
    store.add_tracks("gate", make_track_results(10, crop_count=3))
    site_directory.review.set_labels(
        {
            10: ReviewLabel.INCORRECT,
            9: ReviewLabel.NO_MASK,
            8: ReviewLabel.NOT_A_FACE,
            UNKNOWN_TRACK_ID: ReviewLabel.MASK,
        }
    )
    return store


def test_label_applies_to_whole_track_in_one_split(site_directory, store):
    assert store.load_training_faces().label.tolist() == [Label.no_mask] * 3
    assert store.load_evaluation_faces().label.tolist() == [Label.incorrect] * 3
    assert site_directory.review.count_pending_tracks() == 7
    assert site_directory.review.count_labeled_faces() == {
        "training": {"no_mask": 3, "mask": 0, "incorrect": 0},
        "scoring": {"no_mask": 0, "mask": 0, "incorrect": 3},
    }


def test_clearing_label_requeues_track_and_changes_revision(site_directory, store):
    revision = site_directory.revisions.get_revision()
    site_directory.review.set_labels({9: None, 8: None})
    assert [track.id for track in store.list_pending_tracks(2)] == [9, 8]
    assert len(store.load_training_faces()) == 0
    assert site_directory.revisions.get_revision() != revision


def test_repeated_label_is_no_change(site_directory, store):
    revision = site_directory.revisions.get_revision()
    site_directory.review.set_labels({9: ReviewLabel.NO_MASK, 7: ReviewLabel.NOT_A_FACE})
    assert site_directory.revisions.get_revision() == revision


def test_added_images_cannot_be_relabeled(site_directory):
    add_labeled_images(site_directory, make_colored_crops(1).crops, [Label.mask])
    site_directory.review.set_labels({1: ReviewLabel.NO_MASK})
    assert site_directory.open_crop_store().load_training_faces().label.tolist() == [Label.mask]


def test_unclear_track_is_counted_but_not_trained_on(site_directory, store):
    site_directory.review.set_labels({9: ReviewLabel.UNCLEAR, 8: ReviewLabel.UNCLEAR})
    assert len(store.load_training_faces()) == 0
    assert get_total_counts(site_directory)["mask"] == 10


def test_undo_restores_the_previous_author_and_is_limited_to_own_changes(site_directory, store):
    review = site_directory.review
    revisions = review.set_labels({9: ReviewLabel.MASK}, "Ann")
    assert review.undo_changes(revisions, "Bob") == []
    assert review.undo_changes(revisions, "Ann") == [9]
    assert review.undo_changes(revisions, "Ann") == []
    (track,) = store.list_tracks([9])
    assert (track.label, track.user_name) == (ReviewLabel.NO_MASK, "owner")


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.dictionaries(st.integers(1, 10), st.sampled_from([*ReviewLabel, None]))))
def test_undoing_every_step_restores_labels_and_counts(site_directory, store, steps):
    def read_state():
        faces = [store.load_training_faces(), store.load_evaluation_faces()]
        face_counts = Counter(Label(label).name for part in faces for label in part.label)
        return read_labels(site_directory), face_counts, get_total_counts(site_directory)

    review = site_directory.review
    with site_directory.database.open_transaction():
        initial_state = read_state()
        revisions = [review.set_labels(step, "Ann") for step in steps]
        labels, face_counts, totals = read_state()
        track_counts = Counter(labels.values())
        assert face_counts == Counter({label.name: 3 * track_counts[label.name] for label in Label})
        assert totals["mask"] == 10 - track_counts[ReviewLabel.NOT_A_FACE]
        for step_revisions in reversed(revisions):
            review.undo_changes(step_revisions, "Ann")
        assert read_state() == initial_state
