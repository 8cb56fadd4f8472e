"""Label Studio's JSON and JSON-MIN: a list of tasks, with coordinates in percent of the image."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from fedmask.common.errors import DataError
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotationFormat, RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.geometry import (
    compute_ellipse_box,
    compute_enclosing_box,
    compute_rotated_box,
)
from fedmask.data.formats.parsing import Face, JsonObject, convert_parse_errors
from fedmask.data.split_names import find_split_in_name
from fedmask.vision.images import is_image_path
from fedmask.vision.labels import normalize_class_name

_CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels", "choices")
_GEOMETRY_KEYS = {"height", "points", "radiusX"}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(?:-|__)")


def is_label_studio_document(document: object) -> bool:
    """Return whether a parsed JSON file is a task, or a list of tasks."""
    tasks = document if isinstance(document, list) else [document]
    return any(isinstance(task, dict) and _is_task(task) for task in tasks)


def parse_label_studio_document(
    path: Path, document: Any, index: FileIndex, issues: IssueCollector
) -> list[RawAnnotation]:
    """Return one annotation for each task that a person has labeled. Predictions are ignored."""
    annotations: dict[object, RawAnnotation] = {}
    for number, task in enumerate(document if isinstance(document, list) else [document], 1):
        source = f"{path}, task {number}"
        with issues.capture_errors(), convert_parse_errors(source, "Label Studio JSON"):
            regions = _list_regions(task) if "data" in task else _list_minimal_regions(task)
            faces = [_parse_face(source, region) for region in regions or () if _has_area(region)]
            if regions is None or (regions and not faces):
                continue
            fields = task.get("data", task)
            image_path = _find_image(index, path, _get_image_reference(fields))
            # JSON-MIN repeats a task for each of its annotations. The last one is kept.
            annotations[image_path, str(task.get("id"))] = RawAnnotation(
                source_path=path,
                image_path=image_path,
                format=AnnotationFormat.LABEL_STUDIO,
                class_names=[face.class_name for face in faces],
                xyxy=[face.xyxy for face in faces],
                split=find_split_in_name(str(fields.get("split") or fields.get("subset"))),
            )
    return list(annotations.values())


def _is_task(task: JsonObject) -> bool:
    if "data" in task:
        return "images" not in task and ("annotations" in task or "completions" in task)
    return "annotation_id" in task or any(
        "original_width" in entry or "rectanglelabels" in entry for entry in _list_entries(task)
    )


def _list_regions(task: JsonObject) -> list[JsonObject] | None:
    """Return the regions of the ground truth or else the newest annotation, if there is one."""
    annotations = [
        annotation
        for annotation in task.get("annotations") or task.get("completions") or []
        if not annotation.get("was_cancelled") and not annotation.get("skipped")
    ]
    if not annotations:
        return None
    annotation = max(
        reversed(annotations),
        key=lambda entry: (bool(entry.get("ground_truth")), entry.get("updated_at") or ""),
    )
    # A region's shape, labels and choices may be separate results with one ID.
    regions: dict[object, JsonObject] = defaultdict(dict)
    for result_index, result in enumerate(annotation["result"]):
        if "value" in result:  # A relation has none.
            regions[result.get("id") or result_index].update(result | result["value"])
    return list(regions.values())


def _list_minimal_regions(task: JsonObject) -> list[JsonObject] | None:
    """Return the regions of a JSON-MIN task. It does not distinguish no faces from no labels."""
    return [entry for entry in _list_entries(task) if "x" in entry or "points" in entry] or None


def _list_entries(task: JsonObject) -> Iterator[JsonObject]:
    for value in task.values():
        if isinstance(value, list):
            yield from (entry for entry in value if isinstance(entry, dict))


def _has_area(region: JsonObject) -> bool:
    return bool(region.keys() & _GEOMETRY_KEYS)


def _parse_face(source: str, region: JsonObject) -> Face:
    names = [str(name) for key in _CLASS_KEYS for name in region.get(key) or []]
    if not names:
        raise DataError(f"{source}: a region has no label", "label it, and export again")
    specific_names = (name for name in names if normalize_class_name(name) != "face")
    return Face(next(specific_names, names[0]), _compute_box(region))


def _compute_box(region: JsonObject) -> list[float]:
    """Return the normalized box. A rotation applies to pixels, so it needs the aspect ratio."""
    if "points" in region:
        return [percent / 100 for percent in compute_enclosing_box(region["points"])]
    aspect_ratio = float(region.get("original_width") or 1) / float(
        region.get("original_height") or 1
    )
    x = float(region["x"]) * aspect_ratio
    y = float(region["y"])
    degrees = float(region.get("rotation") or 0)
    if "radiusX" in region:  # x and y are the center in the editor, although its docs say corner.
        radius_xy = (float(region["radiusX"]) * aspect_ratio, float(region["radiusY"]))
        xyxy = compute_ellipse_box((x, y), radius_xy, degrees)
    else:
        xyxy = [x, y, x + float(region["width"]) * aspect_ratio, y + float(region["height"])]
        xyxy = compute_rotated_box(xyxy, degrees, (x, y))
    return [value / scale for value, scale in zip(xyxy, [100 * aspect_ratio, 100] * 2, strict=True)]


def _get_image_reference(fields: JsonObject) -> str:
    """Return the path in the task's image URL, without the host or a signature."""
    for value in (fields.get("image"), *fields.values()):
        if isinstance(value, str):
            url = urlsplit(value)
            local_file_paths = parse_qs(url.query).get("d", [])
            for reference in (*local_file_paths, unquote(url.path), value):
                if is_image_path(Path(reference)):
                    return reference
    raise KeyError("image")


def _find_image(index: FileIndex, path: Path, reference: str) -> Path:
    """Find an image by its name in Label Studio, or by its name before the upload."""
    name = PureWindowsPath(reference).name
    original_name = _UPLOAD_PREFIX.sub("", name)
    return (
        index.find_image(path, reference)
        or index.find_image(path, original_name)
        or index.require_image(path, _get_names_by_upload_name(index).get(original_name, name))
    )


@lru_cache(maxsize=1)
def _get_names_by_upload_name(index: FileIndex) -> dict[str, str]:
    """Map each image's name, as Django's storage rewrites it on upload, to its own name."""
    return {
        re.sub(r"[^-\w.]", "", path.name.strip().replace(" ", "_")): path.name
        for path in index.image_paths
    }
