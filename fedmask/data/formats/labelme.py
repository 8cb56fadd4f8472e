"""LabelMe: one JSON file for each image."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedmask.data.annotations import AnnotationFormat, RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.attributes import resolve_face_class
from fedmask.data.formats.geometry import compute_ellipse_box, compute_enclosing_box
from fedmask.data.formats.parsing import Face, JsonObject, convert_parse_errors

_SHAPE_TYPES_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_RESERVED_LABELS = ("__ignore__", "_background_")


def is_labelme_document(document: object) -> bool:
    """Return whether a parsed JSON file has LabelMe's keys."""
    return isinstance(document, dict) and {"shapes", "imagePath"} <= document.keys()


def parse_labelme_document(
    path: Path, document: JsonObject, index: FileIndex
) -> Iterator[RawAnnotation]:
    """Yield the image's annotation, unless it has only flags, points or lines."""
    with convert_parse_errors(path, "LabelMe"):
        faces = _parse_faces(document["shapes"])
        if not faces and (document["shapes"] or any((document.get("flags") or {}).values())):
            return
        yield RawAnnotation(
            source_path=path,
            image_path=index.require_own_image(path, document["imagePath"] or ""),
            format=AnnotationFormat.LABELME,
            class_names=[face.class_name for face in faces],
            xyxy=[face.xyxy for face in faces],
            declared_size_wh=(
                float(document.get("imageWidth") or 0),
                float(document.get("imageHeight") or 0),
            ),
        )


def _parse_faces(shapes: Sequence[JsonObject]) -> list[Face]:
    """Return one face for each shape. Polygons with one label and `group_id` are one face."""
    points_by_instance: dict[tuple[str, str], list[Sequence[float]]] = defaultdict(list)
    for shape_index, shape in enumerate(shapes):
        shape_type = shape.get("shape_type") or "polygon"
        if shape_type in _SHAPE_TYPES_WITHOUT_AREA or shape["label"] in _RESERVED_LABELS:
            continue
        points = shape["points"]
        if shape_type == "circle":
            center, edge = points
            xyxy = compute_ellipse_box(center, [math.dist(center, edge)] * 2)
            points = [xyxy[:2], xyxy[2:]]
        is_grouped = shape_type == "polygon" and shape.get("group_id") is not None
        instance = f"group {shape['group_id']}" if is_grouped else f"shape {shape_index}"
        class_name = resolve_face_class(str(shape["label"]), shape.get("flags") or {})
        points_by_instance[class_name, instance] += points
    return [
        Face(label, compute_enclosing_box(points))
        for (label, _), points in points_by_instance.items()
    ]
