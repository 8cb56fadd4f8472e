from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.labeled_tracks import LabelFilter
from fedmask_client.storage.review import ReviewLabel
from tests.helpers.release import copy_release_files


def test_labels_of_the_release_can_be_browsed_and_corrected(tmp_path):
    site = SiteDirectory(copy_release_files(tmp_path) / "north")
    store = site.open_crop_store()
    tracks = store.list_tracks(site.labeled_tracks.find_track_ids(LabelFilter(), 100))
    with site.database.open_snapshot() as connection:
        query = "SELECT id FROM sightings WHERE review AND camera IS NOT NULL ORDER BY id DESC"
        assert [track.id for track in tracks] == [row["id"] for row in connection.execute(query)]
    assert {track.user_name for track in tracks} == {None}

    face_counts = site.review.count_labeled_faces()
    revisions = site.review.set_labels({track.id: ReviewLabel.UNCLEAR for track in tracks}, "Ann")
    assert site.review.count_labeled_faces() != face_counts
    site.review.undo_changes(revisions, "Ann")
    assert site.review.count_labeled_faces() == face_counts
