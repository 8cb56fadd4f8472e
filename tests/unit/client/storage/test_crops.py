import stat

import numpy as np
import pytest

from fedmask import Label
from fedmask.vision.crops import decode_crop, encode_crop
from fedmask.vision.labels import UNLABELED
from fedmask_client.storage.crops import LabeledImage
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.keys import KEY_VARIABLE
from fedmask_client.storage.review import ReviewLabel
from fedmask_client.storage.tracks import compute_margin_uncertainty
from tests.helpers.crops import make_colored_crops
from tests.helpers.site import make_track_results
from tests.helpers.site_storage import add_labeled_images, list_group_ids


@pytest.fixture
def store(site_directory):
    return site_directory.open_crop_store()


def test_margin_uncertainty():
    probabilities = np.array([[0, 1, 0], [0.4, 0.2, 0.4], [0.1, 0.2, 0.7]])
    assert compute_margin_uncertainty(probabilities) == pytest.approx([0, 1, 0.5])


def test_crops_are_encrypted_at_rest(site_directory, store, monkeypatch):
    faces = make_colored_crops(2)
    store.add_images([LabeledImage(b"digest", faces.crops, faces.label)])
    np.testing.assert_array_equal(store.load_training_faces().crops, faces.crops)

    paths = list(site_directory.path.iterdir())
    stored_bytes = b"".join(path.read_bytes() for path in paths)
    assert encode_crop(faces.crops[0])[100:130] not in stored_bytes
    assert b"\x89PNG" not in stored_bytes
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600}

    key_path = site_directory.keys.key_path
    monkeypatch.setenv(KEY_VARIABLE, key_path.read_text())
    key_path.unlink()
    assert len(site_directory.open_crop_store().load_training_faces()) == 2


def test_digest_depends_on_pixels_and_key(store, tmp_path):
    first, second = make_colored_crops(2).crops
    other_store = SiteDirectory.create(tmp_path / "other").open_crop_store()
    assert store.compute_digest(first) == store.compute_digest(first.copy())
    assert store.compute_digest(first) != store.compute_digest(second)
    assert store.compute_digest(first) != other_store.compute_digest(first)


def test_replaced_image_keeps_its_split(site_directory, store):
    crops = make_colored_crops(6).crops
    add_labeled_images(site_directory, crops[:5], [Label.mask] * 5)
    add_labeled_images(site_directory, crops, [Label.incorrect] * 6)
    assert list_group_ids(site_directory) == [1, 2, 3, 4, 5, 6]
    evaluation_faces = store.load_evaluation_faces()
    np.testing.assert_array_equal(evaluation_faces.crops, crops[4:5])
    assert evaluation_faces.label.tolist() == [Label.incorrect]


def test_pending_tracks_are_listed_most_uncertain_first(store):
    results = make_track_results(10, crop_count=3)
    store.add_tracks("gate", results)
    tracks = store.list_pending_tracks(4)
    assert [track.id for track in tracks] == [10, 9, 8, 7]
    assert tracks[0].camera == "gate"
    assert tracks[0].start_time == results[-1].start_time
    assert tracks[0].predicted_label is Label.mask
    np.testing.assert_array_equal([decode_crop(png) for png in tracks[0].crops], results[-1].crops)
    assert store.get_training_size() == (0, 0)


def test_track_without_crops_is_only_counted(site_directory, store):
    store.add_tracks("gate", make_track_results(1, crop_count=0))
    assert [row["mask"] for row in site_directory.counts.list_counts(0)] == [1]
    assert list_group_ids(site_directory) == []


def test_large_store_is_sampled_by_whole_tracks(site_directory, store):
    store.add_tracks("gate", make_track_results(100))
    site_directory.review.set_labels(
        dict.fromkeys(range(1, 81), ReviewLabel.NO_MASK)
        | dict.fromkeys(range(81, 101), ReviewLabel.MASK)
    )
    assert store.get_training_size() == (160, 80)
    assert store.load_evaluation_faces(4).label.tolist() == [Label.mask] * 8
    samples = [store.load_training_faces(10) for _ in range(20)]
    assert {tuple(np.bincount(faces.group)) for faces in samples} == {(2,) * 10}
    assert len({faces.label.sum() for faces in samples}) > 1


def test_pseudo_labels_are_confident_unreviewed_and_outside_evaluation_split(site_directory, store):
    # Tracks 1 to 11 have a probability above 0.75. Tracks 5 and 10 are in the evaluation split.
    store.add_tracks("gate", make_track_results(20, Label.incorrect))
    site_directory.review.set_labels({1: ReviewLabel.MASK, 2: ReviewLabel.NOT_A_FACE})
    assert store.load_pseudo_labeled_faces(100).label.tolist() == [Label.incorrect] * 2 * 7
    assert len(store.load_pseudo_labeled_faces(3)) == 6


def test_loading_groups_omits_unusable_ones_and_keeps_indices(site_directory, caplog):
    store = site_directory.open_crop_store()
    store.add_tracks("gate", make_track_results(8))
    site_directory.review.set_labels({2: ReviewLabel.NOT_A_FACE, 8: ReviewLabel.INCORRECT})
    with site_directory.database.open_transaction() as connection:
        connection.execute("UPDATE crops SET sealed = x'00' WHERE sighting = 3")
        digests = dict(connection.execute("SELECT id, digest FROM sightings").fetchall())
    faces = store.load_groups(
        [digests[8], b"erased", digests[7], digests[2], digests[3], digests[1]]
    )
    assert faces.group.tolist() == [0, 0, 2, 2, 5, 5]
    assert faces.label.tolist() == [Label.incorrect] * 2 + [UNLABELED] * 4
    assert "Crop 5 is damaged, and is quarantined" in caplog.text
