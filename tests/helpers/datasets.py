"""Small datasets on disk and in memory. By default they have the two faces of `BOXES`."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from fedmask.common.filesystem import list_files
from fedmask.common.issues import IssueCollector, Severity
from fedmask.data.annotations import AnnotatedImage, AnnotationFormat
from fedmask.data.file_index import FileIndex
from fedmask.data.loader import read_dataset
from fedmask.vision.detections import Detections
from fedmask.vision.labels import Label

IMAGE_SIZE = (200, 100)
BOXES = [[20, 10, 60, 50], [100, 40, 180, 90]]
LABELS = [Label.mask, Label.no_mask]
YOLO_ROWS = "0 0.2 0.3 0.2 0.4\n1 0.7 0.65 0.4 0.5\n"
CSV_ROWS = (
    "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    "a.jpg,200,100,mask,20,10,60,50\n"
    "a.jpg,200,100,no_mask,100,40,180,90\n"
)
CVAT_BOXES = (
    '<box label="mask" xtl="20" ytl="10" xbr="60" ybr="50"/>'
    '<box label="no_mask" xtl="100" ytl="40" xbr="180" ybr="90"/>'
)


def write_blank_image(path, size=IMAGE_SIZE):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, "gray").save(path)


def write_files(root, texts_by_name):
    """Write UTF-8 files below `root`, without translating line endings."""
    for name, text in texts_by_name.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())


def make_voc(names=("with_mask", "without_mask"), boxes=BOXES, size=IMAGE_SIZE, filename="a.jpg"):
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        for name, (left, top, right, bottom) in zip(names, boxes, strict=True)
    )
    return (
        f"<annotation><filename>{filename}</filename>\n<size><width>{size[0]}</width>"
        f"<height>{size[1]}</height></size>\n{objects}</annotation>"
    )


def make_coco(**replaced_tables):
    document = {
        "images": [{"id": 7, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": [
            {"id": 0, "name": "unused"},
            {"id": 1, "name": "No-Mask"},
            {"id": 2, "name": "Mask"},
            {"id": 3, "name": "Mask"},
        ],
        "annotations": [
            {"image_id": 7, "category_id": 3, "bbox": [20, 10, 40, 40]},
            {"image_id": 7, "category_id": 1, "bbox": [100, 40, 80, 50]},
        ],
    }
    return json.dumps(document | replaced_tables, indent=1)


def make_cvat(shapes=CVAT_BOXES, attributes='name="a.jpg"'):
    return (
        "<annotations><version>1.1</version>\n"
        f'<image id="0" {attributes} width="200" height="100">\n{shapes}</image></annotations>'
    )


def make_labelme(**replaced_fields):
    shapes = [
        {"label": label.name, "shape_type": "rectangle", "points": [box[:2], box[2:]]}
        for label, box in zip(LABELS, BOXES, strict=True)
    ]
    document = {"shapes": shapes, "imagePath": "a.jpg", "imageWidth": 200, "imageHeight": 100}
    return json.dumps(document | replaced_fields, indent=1)


def make_label_studio_result(**replaced_values):
    value = {"x": 10, "y": 10, "width": 20, "height": 40, "rectanglelabels": ["mask"]}
    return {"original_width": 200, "original_height": 100, "value": value | replaced_values}


def make_label_studio(url="/data/upload/1/0a1b2c3d-a.jpg", **replaced_fields):
    results = [
        make_label_studio_result(),
        make_label_studio_result(x=50, y=40, width=40, height=50, rectanglelabels=["no_mask"]),
    ]
    task = {"id": 1, "data": {"image": url}, "annotations": [{"result": results}]}
    return json.dumps([task | replaced_fields], indent=1)


def read_only_image(root, texts_by_name):
    """Write the files and a blank `a.jpg`, and return the dataset's image. Allow no issues."""
    write_blank_image(root / "a.jpg")
    write_files(root, texts_by_name)
    dataset = read_dataset(root)
    assert not dataset.issues
    (image,) = dataset.images
    return image


def run_format_reader(read_annotations, root, texts_by_name):
    """Write the files and an empty `a.jpg`. Return the reader's annotations and its issues."""
    write_files(root, {"a.jpg": "", **texts_by_name})
    issues = IssueCollector()
    annotations = list(read_annotations(FileIndex(list_files(root)), issues))
    return annotations, list(issues)


def list_errors(issues):
    return [issue.message for issue in issues if issue.severity is Severity.ERROR]


def make_annotated_image(boxes=BOXES, labels=LABELS, *, path=Path("a.jpg"), landmarks=None):
    if landmarks is None:
        landmarks = np.full((len(boxes), 5, 2), np.nan)
    return AnnotatedImage(
        path=path,
        format=AnnotationFormat.VOC,
        size_wh=IMAGE_SIZE,
        xyxy=np.array(boxes, np.float32).reshape(-1, 4),
        label=np.array(labels, np.int64),
        landmarks=np.array(landmarks, np.float32),
    )


def make_detections(boxes, scores, labels=None):
    """Build detections whose `labels`, if given, have probability 1."""
    return Detections.from_boxes(
        np.array(boxes, float).reshape(-1, 4),
        score=np.array(scores, float),
        probabilities=None if labels is None else np.eye(len(Label))[list(labels)],
    )
