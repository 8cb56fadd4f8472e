import numpy as np
import pytest

from fedmask.common.issues import Severity, UnusableDataError
from fedmask.data.class_mapping import UnknownClassError, parse_class_map
from fedmask.data.loader import read_dataset, read_training_datasets
from fedmask.vision.labels import UNLABELED, Label
from tests.helpers.datasets import (
    BOXES,
    CSV_ROWS,
    LABELS,
    YOLO_ROWS,
    list_errors,
    make_coco,
    make_cvat,
    make_label_studio,
    make_labelme,
    make_voc,
    write_blank_image,
    write_files,
)

EQUIVALENT_ANNOTATIONS = {
    "voc": {"a.xml": make_voc()},
    "voc_stale_filename": {"Annotations/a.xml": make_voc(filename="old.png")},
    "voc_without_size": {"a.xml": make_voc(size=(0, ""))},
    "voc_swapped_corners": {"a.xml": make_voc(boxes=[[60.0, 50.0, 20.0, 10.0], BOXES[1]])},
    "voc_other_spellings": {"a.xml": make_voc((" With Mask ", "NO_MASK"))},
    "voc_face_class": {"a.xml": make_voc(("face_mask", "face"))},
    "coco": {"all.json": make_coco()},
    "yolo": {"labels/a.txt": YOLO_ROWS, "data.yaml": "names: [mask, no-mask]"},
    "yolo_name_mapping": {"a.txt": YOLO_ROWS, "data.yaml": "names:\n  1: no_mask\n  0: mask\n"},
    "yolo_polygon": {
        "a.txt": "1 0.2 0.3 0.2 0.4\n\n0 0.5 0.4 0.9 0.4 0.9 0.9\n",
        "classes.txt": "no_mask\nmask\n",
    },
    "yolo_decimal_commas": {"a.txt": YOLO_ROWS.replace(".", ","), "classes.txt": "mask\nno_mask"},
    "cvat": {"annotations.xml": make_cvat()},
    "label_studio": {"project.json": make_label_studio()},
    "labelme": {"a.json": make_labelme()},
    "csv": {"_annotations.csv": CSV_ROWS},
    "csv_aliases": {"a.csv": CSV_ROWS.replace("filename", "Image").replace("xmin", "x_min")},
    "csv_semicolons": {"a.csv": CSV_ROWS.replace(",", ";").replace(";20;", ";20,0;")},
    "csv_title_rows": {"a.csv": f"sep=,\nFaces,,,,,,,\n{CSV_ROWS}  \n"},
    "csv_retinanet": {"a.csv": "a.jpg,20,10,60,50,mask\na.jpg,100,40,180,90,no_mask\n"},
    "voc_and_coco": {"a.xml": make_voc(), "all.json": make_coco()},
}


@pytest.fixture
def root(tmp_path):
    """A dataset directory with the image `a.jpg`, and no annotations."""
    write_blank_image(tmp_path / "dataset/a.jpg")
    return tmp_path / "dataset"


@pytest.fixture
def split_root(tmp_path):
    """A YOLO dataset, with a masked `a.jpg` in train and an unmasked `a.jpg` in val."""
    root = tmp_path / "splits"
    write_files(root, {"data.yaml": "names: [mask, no_mask]"})
    for class_index, split in enumerate(["train", "val"]):
        write_blank_image(root / f"images/{split}/a.jpg")
        write_files(root, {f"labels/{split}/a.txt": f"{class_index} 0.5 0.5 0.2 0.2"})
    return root


@pytest.mark.parametrize("is_windows_text", [False, True])
@pytest.mark.parametrize("files", EQUIVALENT_ANNOTATIONS.values(), ids=EQUIVALENT_ANNOTATIONS)
def test_formats_are_equivalent(tmp_path, files, is_windows_text):
    if is_windows_text:
        files = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()}
    write_blank_image(tmp_path / "a.JPG")
    write_files(tmp_path, {"__MACOSX/a.xml": "invalid", "._a.xml": "invalid", **files})
    dataset = read_dataset(tmp_path)
    (image,) = dataset.images
    np.testing.assert_allclose(image.xyxy, BOXES, atol=1e-4)
    assert image.label.tolist() == LABELS
    assert not dataset.issues


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xml", "<annotation>", "not valid XML"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY e "e">]><annotation>&e;</annotation>', "not valid XML"),
        ("a.xml", make_voc(boxes=[["x", 1, 2, 3], BOXES[1]]), "not a number"),
        ("a.xml", make_voc(boxes=[["nan", 1, 2, 3], BOXES[1]]), "finite"),
        ("a.xml", make_voc(size=(400, 200)), "400x200"),
        ("missing.xml", make_voc(filename="missing.jpg"), "no image"),
        ("a.txt", "0 40 30 40 40", "line 1"),
        ("all.json", "[" * 100_000, "not valid JSON"),
        ("all.json", make_coco(categories=[]), "category 3"),
        ("all.xml", make_cvat('<box label="mask" xtl="1"/>'), "'ytl' is missing"),
        ("a.json", make_labelme(shapes=[{"label": "mask", "points": []}]), "not valid LabelMe"),
        ("all.json", make_label_studio("/data/upload/1/c.jpg"), "no image named c.jpg"),
        ("all.csv", CSV_ROWS + "a.jpg,1", "line 4: expected 8 columns"),
        ("all.csv", CSV_ROWS.replace("class", "kind"), "no column 'class'"),
        ("all.csv", "a.jpg,0.1,0.1,0.5,0.5,mask", "in pixels"),
        ("_classes.csv", "filename, mask, no_mask\na.jpg, 1, 0", "no boxes"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_file_is_reported_and_skipped(root, name, text, cause):
    write_blank_image(root / "b.jpg")
    write_files(root, {"b.xml": make_voc(), name: text})
    dataset = read_dataset(root)
    assert [image.path.name for image in dataset.images] == ["b.jpg"]
    (message,) = list_errors(dataset.issues)
    assert name in message
    assert cause in message


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.xml", make_voc()), ("a.json", make_coco())], ids=["voc", "coco"]
)
def test_utf16(root, name, text, encoding):
    (root / name).write_bytes(f"\ufeff{text}\n".encode(encoding))
    assert read_dataset(root).images[0].xyxy.tolist() == BOXES


def test_contradicting_annotation_is_reported_and_ignored(root):
    write_files(root, {"a.xml": make_voc(), "b.xml": make_voc(("no_mask", "no_mask"))})
    dataset = read_dataset(root)
    assert dataset.images[0].label.tolist() == LABELS
    (message,) = list_errors(dataset.issues)
    assert f"b.xml: contradicts {root / 'a.xml'}" in message


def test_duplicate_annotations_without_faces_agree(root):
    write_files(root, {"a.xml": make_voc([], []), "a.txt": ""})
    dataset = read_dataset(root)
    assert dataset.images[0].xyxy.shape == (0, 4)
    assert not dataset.issues


def test_unknown_classes_are_listed_and_can_be_mapped(root):
    write_files(root, {"a.xml": make_voc(("face_nask", "person"))})
    with pytest.raises(UnknownClassError, match=r"'face_nask' \(in .*a.xml\), 'person'.*--map"):
        read_dataset(root)
    (image,) = read_dataset(root, parse_class_map(["face_nask=mask", "Person=ignore"])).images
    assert image.label.tolist() == [Label.mask]
    assert image.xyxy.tolist() == BOXES[:1]


def test_class_indices_without_names_need_a_map(root):
    write_files(root, {"a.txt": YOLO_ROWS})
    with pytest.raises(UnknownClassError, match="unknown class names '0'"):
        read_dataset(root)
    (image,) = read_dataset(root, parse_class_map(["0=incorrect", "1=mask"])).images
    assert image.label.tolist() == [Label.incorrect, Label.mask]


def test_face_as_only_class_is_unlabeled(root):
    write_files(root, {"a.xml": make_voc(("face", "face"))})
    assert read_dataset(root).images[0].label.tolist() == [UNLABELED, UNLABELED]


def test_directories_are_classes(tmp_path):
    for name in ("Öffentlich/with_mask/图片 (1).png", "x/Without Mask/b.png", "x/incorrect/b.png"):
        write_blank_image(tmp_path / name)
    assert sorted(image.label[0] for image in read_dataset(tmp_path).images) == list(Label)
    write_blank_image(tmp_path / "cats/c.png")
    with pytest.raises(UnknownClassError, match="'cats'"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "size", "files"),
    [
        ("images/a.jpg", (200, 100), {}),
        ("train/a.jpg", (200, 100), {}),
        ("photos/a.jpg", (640, 480), {}),
        ("photos/a.jpg", (200, 100), {"other_format.json": "[]"}),
    ],
)
def test_no_map_is_advised_for_scenes(tmp_path, name, size, files):
    write_blank_image(tmp_path / name, size)
    write_files(tmp_path, files)
    with pytest.raises(UnusableDataError, match="no labeled images") as raised:
        read_dataset(tmp_path)
    assert "--map" not in str(raised.value)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("masks/a.png", (200, 100)),
        ("masks/task-1.png", (640, 480)),
        ("previews/a.jpg", (200, 100)),
        ("SegmentationClass/a.png", (200, 100)),
        ("runs/detect/predict/a.jpg", (200, 100)),
    ],
)
def test_extra_directory_of_an_export_is_skipped(tmp_path, name, size):
    write_blank_image(tmp_path / "images/a.jpg")
    write_blank_image(tmp_path / name, size)
    write_files(tmp_path, {"labels/a.txt": YOLO_ROWS, "classes.txt": "mask\nno_mask"})
    dataset = read_dataset(tmp_path)
    assert [image.path for image in dataset.images] == [tmp_path / "images/a.jpg"]
    assert [issue.severity for issue in dataset.issues] == [Severity.WARNING]


def test_errors_of_an_export_without_images_are_summarized(tmp_path):
    rows = "".join(f"{index}.jpg,1,1,9,9,mask\n" for index in range(500))
    write_files(tmp_path, {"all.csv": rows})
    with pytest.raises(UnusableDataError) as raised:
        read_dataset(tmp_path)
    assert len(raised.value.issues) == 21
    assert "480 more images" in raised.value.issues[-1].message


def test_wider_formats(tmp_path):
    for stem in "ab":
        write_blank_image(tmp_path / f"images/0--Parade/{stem}.jpg")
    official_path = tmp_path / "wider_face_train_bbx_gt.txt"
    official_path.write_text(
        "0--Parade/a.jpg\n2\n20 10 40 40 0 0 0 0 0 0\n5 5 9 9 0 0 0 1 0 0\n"
        "0--Parade/b.jpg\n0\n0 0 0 0 0 0 0 0 0 0\n"
    )
    assert [image.xyxy.tolist() for image in read_dataset(tmp_path).images] == [BOXES[:1], []]

    official_path.unlink()
    landmarks = [[30 + index, 20 + index] for index in range(5)]
    landmark_columns = " ".join(f"{x} {y} 0.0" for x, y in landmarks)
    (tmp_path / "label.txt").write_text(
        f"# 0--Parade/a.jpg\n20 10 40 40 {landmark_columns} 0.8\n100 40 80 50{' -1.0' * 16}\n"
    )
    (image,) = read_dataset(tmp_path).images
    assert image.xyxy.tolist() == BOXES
    assert image.label.tolist() == [UNLABELED, UNLABELED]
    assert image.landmarks[0].tolist() == landmarks
    assert np.isnan(image.landmarks[1]).all()


def test_thorough_warns_of_each_unannotated_image_and_empty_box(root):
    write_files(root, {"a.xml": make_voc(boxes=[BOXES[0], [300, 0, 400, 9]])})
    for stem in "bc":
        write_blank_image(root / f"{stem}.jpg")
    (summary,) = read_dataset(root).issues
    assert "skipped 2 images" in summary.message

    empty_box, *unannotated = issues = read_dataset(root, thorough=True).issues
    assert {issue.severity for issue in (summary, *issues)} == {Severity.WARNING}
    assert "a.jpg has 1 boxes" in empty_box.message
    assert [issue.message for issue in unannotated] == [
        f"{root / name}: has no labels" for name in ("b.jpg", "c.jpg")
    ]


@pytest.mark.parametrize(("name", "cause"), [("missing", "no such"), ("a.jpg", "not a")])
def test_root_must_be_a_directory(root, name, cause):
    with pytest.raises(UnusableDataError, match=f"{cause} directory"):
        read_dataset(root / name)


@pytest.mark.parametrize("files", [{}, {"a.xml": make_voc(("cat", "dog"))}], ids=["empty", "class"])
def test_failure_carries_earlier_issues(root, files):
    write_files(root, {"invalid.json": "{", **files})
    with pytest.raises(UnusableDataError) as raised:
        read_dataset(root)
    (message,) = list_errors(raised.value.issues)
    assert "invalid.json" in message


def test_images_with_the_same_name_keep_their_own_labels(split_root):
    labels = {image.path.parent.name: image.label[0] for image in read_dataset(split_root).images}
    assert labels == {"train": Label.mask, "val": Label.no_mask}


def test_single_split_uses_class_list_of_parent(tmp_path):
    write_blank_image(tmp_path / "valid/images/a.jpg")
    write_files(tmp_path, {"valid/labels/a.txt": YOLO_ROWS, "data.yaml": "names: [mask, no_mask]"})
    assert read_dataset(tmp_path / "valid").images[0].label.tolist() == LABELS


def test_training_datasets_exclude_validation_images_and_duplicates(split_root):
    dataset = read_training_datasets([split_root, split_root])
    assert [image.path.parent.name for image in dataset.images] == ["train"]
    (issue,) = dataset.issues
    assert issue.severity is Severity.WARNING
    assert "skipped 1 validation" in issue.message


def test_training_failure_carries_issues_of_all_roots(split_root, root):
    write_files(root, {"invalid.json": "{"})
    with pytest.raises(UnusableDataError) as raised:
        read_training_datasets([split_root, root])
    assert [issue.severity for issue in raised.value.issues] == [Severity.WARNING, Severity.ERROR]
