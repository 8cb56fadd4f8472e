"""COCO: one JSON file for many images."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotationFormat, RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.attributes import resolve_face_class
from fedmask.data.formats.parsing import Face, JsonObject, convert_parse_errors

_IDENTIFYING_KEYS = {"images", "annotations"}
_TRUE_VALUES = ("1", "True")


def is_coco_document(document: object) -> bool:
    """Return whether a parsed JSON file has one of COCO's keys."""
    return isinstance(document, dict) and bool(document.keys() & _IDENTIFYING_KEYS)


def parse_coco_document(
    path: Path, document: JsonObject, index: FileIndex, issues: IssueCollector
) -> list[RawAnnotation]:
    """Return the annotation of each image, without crowd regions."""
    with convert_parse_errors(path, "COCO"):
        return list(_parse_document(path, document, index, issues))


def _parse_document(
    path: Path, document: JsonObject, index: FileIndex, issues: IssueCollector
) -> Iterator[RawAnnotation]:
    class_names = _parse_categories(document["categories"])
    images = _parse_images(document["images"])
    faces = _parse_faces(document["annotations"], images.keys(), class_names)
    for image_id, image in images.items():
        with issues.capture_errors():
            yield RawAnnotation(
                source_path=path,
                image_path=index.require_image(path, image["file_name"]),
                format=AnnotationFormat.COCO,
                class_names=[face.class_name for face in faces[image_id]],
                xyxy=[face.xyxy for face in faces[image_id]],
                declared_size_wh=(float(image.get("width") or 0), float(image.get("height") or 0)),
            )


def _parse_categories(categories: list[JsonObject]) -> dict[str, str]:
    """Map each category's ID to its name. IDs are compared as text, so 1 equals "1"."""
    class_names: dict[str, str] = {}
    for category in categories:
        category_id = str(category["id"])
        name = str(category["name"])
        if class_names.setdefault(category_id, name) != name:
            raise ValueError(f"category {category_id} has two names")
    return class_names


def _parse_images(images: list[JsonObject]) -> dict[str, JsonObject]:
    images_by_id = {str(image["id"]): image for image in images}
    file_names = {image["file_name"] for image in images}
    if len(file_names) > len(images_by_id):
        raise ValueError("two images have the same id")
    return images_by_id


def _parse_faces(
    annotations: list[JsonObject], image_ids: Collection[str], class_names: dict[str, str]
) -> defaultdict[str, list[Face]]:
    faces_by_image_id = defaultdict(list)
    for annotation in annotations:
        image_id = str(annotation["image_id"])
        if image_id not in image_ids:
            raise KeyError(f"image {image_id}")
        category_id = str(annotation["category_id"])
        if category_id not in class_names:
            raise KeyError(f"category {category_id}")
        if str(annotation.get("iscrowd")) in _TRUE_VALUES:
            continue
        left, top, width, height = map(float, annotation["bbox"])
        xyxy = [left, top, left + width, top + height]
        attributes = annotation.get("attributes")  # an extension of CVAT
        class_name = resolve_face_class(
            class_names[category_id], attributes if isinstance(attributes, dict) else {}
        )
        faces_by_image_id[image_id].append(Face(class_name, xyxy))
    return faces_by_image_id
