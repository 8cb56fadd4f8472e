"""Each convention for splits, on a dataset whose image a is for training and b for validation."""

from pathlib import Path
from typing import NamedTuple

import pytest

from fedmask.common.issues import UnusableDataError
from fedmask.data.crop_groups import format_crop_file_name
from fedmask.data.loader import read_dataset, read_evaluation_dataset, read_training_datasets
from fedmask.data.scope import get_top_level_directory
from tests.helpers.datasets import (
    CSV_ROWS,
    LABELS,
    YOLO_ROWS,
    make_coco,
    make_cvat,
    make_voc,
    write_blank_image,
    write_files,
)

NAMES = "names: [mask, no_mask]\n"
FLAT_IMAGES = ("images/a.jpg", "images/b.jpg")
FLAT_LABELS = {"labels/a.txt": YOLO_ROWS, "labels/b.txt": YOLO_ROWS}
COCO_B = make_coco().replace("a.jpg", "b.jpg")


class Layout(NamedTuple):
    image_names: tuple[str, str]  # for training, and for validation
    files: dict[str, str]
    validation_roots: list[str]


LAYOUTS = {
    "yolo_directories": Layout(
        ("images/train/a.jpg", "images/val/a.jpg"),
        {"labels/train/a.txt": YOLO_ROWS, "labels/val/a.txt": YOLO_ROWS, "data.yaml": NAMES},
        ["images/val", "labels/val"],
    ),
    "roboflow": Layout(
        ("train/images/a.jpg", "valid/images/a.jpg"),
        {
            "train/labels/a.txt": YOLO_ROWS,
            "valid/labels/a.txt": YOLO_ROWS,
            "data.yaml": NAMES + "train: ../train/images\nval: ../x/valid/images\ntest: ../test",
        },
        ["valid", "valid/images"],
    ),
    "yolo_other_names": Layout(
        ("images/day1/a.jpg", "images/day2/a.jpg"),
        {
            "labels/day1/a.txt": YOLO_ROWS,
            "labels/day2/a.txt": YOLO_ROWS,
            "data.yaml": NAMES + "path: /old\ntrain: [images/day1]\nval: C:\\old\\images\\day2",
        },
        ["images/day2"],
    ),
    "yolo_lists": Layout(
        FLAT_IMAGES,
        FLAT_LABELS
        | {
            "data.yaml": NAMES + "train: first.txt\nval: second.txt",
            "first.txt": "./images/a.jpg",
            "second.txt": "./images/b.jpg",
        },
        ["second.txt"],
    ),
    "autosplit": Layout(
        FLAT_IMAGES,
        FLAT_LABELS | {"data.yaml": NAMES, "autosplit_val.txt": "./images/b.jpg"},
        ["autosplit_val.txt"],
    ),
    "darknet": Layout(
        ("obj/a.jpg", "obj/b.jpg"),
        {
            "obj/a.txt": YOLO_ROWS,
            "obj/b.txt": YOLO_ROWS,
            "obj.names": "mask\nno_mask",
            "obj.data": "classes = 2\nvalid = data/second.txt # optional",
            "second.txt": "data/obj/b.jpg",
        },
        ["second.txt"],
    ),
    "voc": Layout(
        ("JPEGImages/a.jpg", "JPEGImages/b.jpg"),
        {
            "Annotations/a.xml": make_voc(),
            "Annotations/b.xml": make_voc(),
            "ImageSets/Main/trainval.txt": "a\nb",
            "ImageSets/Main/val.txt": "b",
            "ImageSets/Main/mask_val.txt": "b -1",
        },
        ["ImageSets/Main/val.txt", "ImageSets/Main/mask_val.txt"],
    ),
    "coco_files": Layout(
        FLAT_IMAGES,
        {"annotations/instances_train.json": make_coco(), "annotations/instances_val.json": COCO_B},
        ["annotations/instances_val.json"],
    ),
    "coco_directories": Layout(
        ("train2017/a.jpg", "val2017/a.jpg"),
        {"annotations/train.json": make_coco(), "annotations/val.json": make_coco()},
        ["val2017", "annotations/val.json"],
    ),
    "cvat_subsets": Layout(
        ("images/Train/a.jpg", "images/Validation/a.jpg"),
        {
            "x.xml": make_cvat(attributes='name="a.jpg" subset="Train"'),
            "y.xml": make_cvat(attributes='name="a.jpg" subset="Validation"'),
        },
        ["images/Validation"],
    ),
    "cvat_flat": Layout(
        FLAT_IMAGES,
        {"x.xml": make_cvat(), "y.xml": make_cvat(attributes='name="b.jpg" subset="Test"')},
        ["y.xml"],
    ),
    "csv_files": Layout(
        FLAT_IMAGES,
        {"train_labels.csv": CSV_ROWS, "test_labels.csv": CSV_ROWS.replace("a.jpg", "b.jpg")},
        ["test_labels.csv"],
    ),
    "paired_directories": Layout(
        ("ward_train/a.jpg", "ward_val/a.jpg"),
        {"ward_train/a.xml": make_voc(), "ward_val/a.xml": make_voc()},
        ["ward_val"],
    ),
    "dev_directory": Layout(
        ("train/a.jpg", "dev/a.jpg"), {"train/a.xml": make_voc(), "dev/a.xml": make_voc()}, ["dev"]
    ),
    "no_training_directory": Layout(
        ("a.jpg", "val/a.jpg"), {"a.xml": make_voc(), "val/a.xml": make_voc()}, ["val"]
    ),
}


def write_layout(root, layout):
    for name in layout.image_names:
        write_blank_image(root / name)
    write_files(root, layout.files)


def list_paths(dataset):
    assert all(image.label.tolist() == LABELS for image in dataset.images)
    return [image.path.resolve() for image in dataset.images]


@pytest.mark.parametrize("is_relative", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_validation_split_is_held_out_and_can_be_named(tmp_path, monkeypatch, layout, is_relative):
    directory = tmp_path / "test/masks"  # The names above the root are not splits.
    write_layout(directory, layout)
    monkeypatch.chdir(directory)
    root = Path() if is_relative else directory
    training_path, validation_path = (directory / name for name in layout.image_names)

    for name in {".", "data.yaml"} & {".", *layout.files}:
        dataset = read_training_datasets([root / name])
        assert list_paths(dataset) == [training_path]
        (issue,) = dataset.issues
        assert "skipped 1 validation" in issue.message
        assert list_paths(read_evaluation_dataset(root / name)) == [validation_path]
    for name in layout.validation_roots:
        dataset = read_dataset(root / name)
        assert list_paths(dataset) == [validation_path]
        assert not dataset.issues


@pytest.mark.parametrize(
    ("layout_name", "name"),
    [("roboflow", "valid"), ("yolo_other_names", "images/day2"), ("yolo_lists", "second.txt")],
)
def test_training_on_a_validation_split_is_reported(tmp_path, layout_name, name):
    write_layout(tmp_path, LAYOUTS[layout_name])
    dataset = read_training_datasets([tmp_path / name])
    assert len(dataset.images) == 1
    (issue,) = dataset.issues
    assert "only validation or test images" in issue.message


@pytest.mark.parametrize(
    ("entry", "cause"), [("images", "has all images of 'train'"), ("old/val", "does not exist")]
)
def test_ineffective_validation_entry_is_reported(tmp_path, entry, cause):
    files = FLAT_LABELS | {"data.yaml": f"{NAMES}train: images\nval: {entry}"}
    write_layout(tmp_path, Layout(FLAT_IMAGES, files, []))
    dataset = read_training_datasets([tmp_path])
    assert len(dataset.images) == 2
    (issue,) = dataset.issues
    assert cause in issue.message


def test_evaluation_of_a_config_reads_only_its_validation_split(tmp_path):
    write_layout(tmp_path, LAYOUTS["roboflow"])
    write_blank_image(tmp_path / "test/images/a.jpg")
    write_files(tmp_path, {"test/labels/a.txt": YOLO_ROWS})
    dataset = read_evaluation_dataset(tmp_path / "data.yaml", keep_training_images=True)
    assert list_paths(dataset) == [tmp_path / "valid/images/a.jpg"]
    assert not dataset.issues
    assert get_top_level_directory(tmp_path / "data.yaml", dataset.images[0].path) == "valid"

    dataset = read_evaluation_dataset(tmp_path, keep_training_images=True)
    assert len(dataset.images) == 3
    assert "1 of its 3 images are for training" in dataset.issues[0].message


def test_config_without_its_training_split_is_rejected(tmp_path):
    write_layout(tmp_path, LAYOUTS["yolo_lists"])
    (tmp_path / "first.txt").unlink()
    with pytest.raises(UnusableDataError, match=r"'train: first\.txt' does not exist"):
        read_training_datasets([tmp_path / "data.yaml"])


def test_list_with_distant_and_missing_images(tmp_path):
    write_layout(tmp_path / "masks", Layout(FLAT_IMAGES, FLAT_LABELS, []))
    image_path = tmp_path / "masks/images/a.jpg"
    files = {
        "run/data.yaml": NAMES + "train: first.txt",
        "run/first.txt": f"{image_path}\nabsent.jpg",
    }
    write_files(tmp_path, files)
    dataset = read_training_datasets([tmp_path / "run/data.yaml"])
    assert list_paths(dataset) == [image_path]
    (issue,) = dataset.issues
    assert "1 listed images were not found, such as 'absent.jpg'" in issue.message


def test_files_outside_the_config_directory_are_not_read(tmp_path):
    write_layout(tmp_path / "images/masks", LAYOUTS["yolo_lists"])
    write_files(tmp_path, {"other/invalid.json": "{"})
    assert not read_dataset(tmp_path / "images/masks/data.yaml").issues


def test_config_outside_its_dataset(tmp_path):
    write_layout(tmp_path / "masks", LAYOUTS["yolo_directories"])
    (tmp_path / "masks/data.yaml").unlink()
    config = f"{NAMES}path: ../masks\ntrain: images/val\nval: images/train"
    write_files(tmp_path, {"configs/swapped.yaml": config})
    dataset = read_training_datasets([tmp_path / "configs/swapped.yaml"])
    assert list_paths(dataset) == [tmp_path / "masks/images/val/a.jpg"]


def test_only_exported_validation_crops_are_kept_on_request(tmp_path):
    exported_name = format_crop_file_name(b"\1", 1)
    for name in ("train/mask/a.png", "val/mask/b.png", f"val/mask/{exported_name}"):
        write_blank_image(tmp_path / name)
    dataset = read_training_datasets([tmp_path], keep_exported_crops=True)
    assert [image.path.name for image in dataset.images] == ["a.png", exported_name]
    assert "1 exported validation crops" in dataset.issues[1].message
