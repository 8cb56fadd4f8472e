from fedmask_client.storage.review import ReviewLabel
from fedmask_client.storage.slots import MAX_TRACKS_PER_CAMERA_MINUTE, SlotRepository
from fedmask_client.storage.splits import DataSplit
from tests.helpers.site import make_track_results


def test_unlabeled_tracks_are_limited_per_camera_and_minute(site_directory):
    store = site_directory.open_crop_store()
    for camera, start_time in [("gate", 600), ("gate", 659), ("gate", 660), ("hall", 600)]:
        store.add_tracks(camera, make_track_results(10, start_time=start_time, crop_count=1))
    slots = SlotRepository(site_directory.database).list_slots()
    assert len(slots) == 3 * MAX_TRACKS_PER_CAMERA_MINUTE
    assert {slot[1:] for slot in slots} == {(DataSplit.TRAINING, False, 0)}


def test_labeled_slots_come_first_whatever_the_label(site_directory):
    site_directory.open_crop_store().add_tracks("gate", make_track_results(5, crop_count=1))
    repository = SlotRepository(site_directory.database)
    slot_lists = []
    for label in ReviewLabel:
        site_directory.review.set_labels({1: label, 5: label})
        slot_lists.append(repository.list_slots())
    assert all(slots == slot_lists[0] for slots in slot_lists)
    assert [slot[1:] for slot in slot_lists[0][:3]] == [
        (DataSplit.EVALUATION, True, 1),
        (DataSplit.TRAINING, True, 1),
        (DataSplit.TRAINING, False, 0),
    ]
