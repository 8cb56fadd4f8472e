import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedmask.common.errors import DataError
from fedmask.common.issues import IssueCollector
from fedmask.data.face_crops import FaceCrops, append_crops, extract_labeled_crops, load_face_crops
from fedmask.vision.crops import STORED_CROP_SIZE, extract_crops
from fedmask.vision.labels import UNLABELED, Label
from tests.helpers.crops import make_colored_crops
from tests.helpers.datasets import BOXES, list_errors, make_annotated_image, write_blank_image


def test_concatenate_numbers_groups_by_index():
    faces = make_colored_crops(3)
    parts = [faces[:2], faces[:0], faces[2:]]
    joined = FaceCrops.concatenate([(part.crops, part.label) for part in parts])
    np.testing.assert_array_equal(joined.crops, faces.crops)
    assert joined.label.tolist() == faces.label.tolist()
    assert joined.group.tolist() == [0, 0, 2]
    assert joined.count_groups() == 2


def test_concatenate_without_groups():
    assert FaceCrops.concatenate([]).crops.shape == (0, STORED_CROP_SIZE, STORED_CROP_SIZE, 3)


def test_split_keeps_groups_whole_and_is_seeded():
    faces = make_colored_crops(40)
    remaining, held_out = faces.split(0.25, seed=1)
    assert len(remaining) == 30
    assert len(held_out) == 10
    assert set(remaining.group).isdisjoint(held_out.group)
    assert set(faces.split(0.25, seed=1)[1].group) == set(held_out.group)
    assert set(faces.split(0.25, seed=2)[1].group) != set(held_out.group)


def test_unlabeled_and_small_faces_are_not_extracted():
    bgr = np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8)
    boxes = [[0, 0, 50, 7], [0, 0, 50, 8], *BOXES]
    image = make_annotated_image(boxes, [Label.mask, Label.incorrect, UNLABELED, Label.no_mask])
    crops, labels = extract_labeled_crops(image, bgr)
    assert labels.tolist() == [Label.incorrect, Label.no_mask]
    np.testing.assert_array_equal(crops, extract_crops(bgr, image.xyxy[[1, 3]]))
    assert extract_labeled_crops(image, bgr, min_side=16)[1].tolist() == [Label.no_mask]


def test_loaded_crops_refer_to_their_source_images(tmp_path):
    images = [make_annotated_image(path=tmp_path / f"{stem}.jpg") for stem in "abc"]
    write_blank_image(images[0].path)
    write_blank_image(images[2].path)
    issues = IssueCollector()
    faces = load_face_crops(images, issues)
    assert faces.group.tolist() == [0, 0, 1, 1]
    assert [image.path.stem for image in faces.get_source_images()] == ["a", "c"]
    assert [image.path.stem for image in faces[2:].get_source_images()] == ["c"]
    (message,) = list_errors(issues)
    assert "b.jpg" in message


def test_data_without_mask_labels_is_rejected(tmp_path):
    image = make_annotated_image(labels=[UNLABELED, UNLABELED], path=tmp_path / "a.jpg")
    write_blank_image(image.path)
    with pytest.raises(DataError, match="no face with a mask label"):
        load_face_crops([image], IssueCollector())


@given(st.lists(st.booleans(), min_size=6, max_size=6))
def test_filter_in_place_matches_indexing(is_kept):
    faces = make_colored_crops(6)
    expected = faces[np.array(is_kept)]
    actual = faces.filter_in_place(np.array(is_kept))
    np.testing.assert_array_equal(actual.crops, expected.crops)
    assert actual.label.tolist() == expected.label.tolist()
    assert actual.group.tolist() == expected.group.tolist()
    assert np.shares_memory(actual.crops, faces.crops) == any(is_kept)


def test_append_crops_copies_only_without_spare_room(tmp_path):
    image = make_annotated_image(path=tmp_path / "a.jpg")
    write_blank_image(image.path)
    crops = load_face_crops([image], IssueCollector(), spare_count=3).crops
    for count, is_shared in ((3, True), (4, False)):
        new_crops = make_colored_crops(count).crops
        joined = append_crops(crops, new_crops)
        np.testing.assert_array_equal(joined, np.concatenate([crops, new_crops]))
        assert np.shares_memory(joined, crops) == is_shared
