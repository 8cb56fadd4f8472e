"""CVAT for images and CVAT for video, version 1.1: one XML file for a job, task or project."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotationFormat, RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.attributes import read_xml_attributes, resolve_face_class
from fedmask.data.formats.geometry import (
    compute_ellipse_box,
    compute_enclosing_box,
    compute_rotated_box,
    parse_number,
)
from fedmask.data.formats.parsing import Face, convert_parse_errors
from fedmask.data.split_names import find_split_in_name

_REGION_TAGS = ("box", "polygon", "ellipse", "mask")


class _Frame(NamedTuple):
    name: str
    subset: str
    size_wh: tuple[str, str]
    shapes: list[tuple[str, Element]]  # each with its label


def parse_cvat_document(
    path: Path, root: Element, index: FileIndex, issues: IssueCollector
) -> Iterator[RawAnnotation]:
    """Yield each image or video frame, except those with only tags, points or lines."""
    default_subset = root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""
    for frame in (*_list_images(root, default_subset), *_list_video_frames(root, default_subset)):
        regions = [(label, shape) for label, shape in frame.shapes if shape.tag in _REGION_TAGS]
        if frame.shapes and not regions:
            continue
        with issues.capture_errors(), convert_parse_errors(f"{path}, {frame.name}", "CVAT"):
            faces = [
                Face(resolve_face_class(label, read_xml_attributes(shape)), _compute_box(shape))
                for label, shape in regions
            ]
            width, height = frame.size_wh
            yield RawAnnotation(
                source_path=path,
                image_path=index.require_image(path, str(Path(frame.subset, frame.name))),
                format=AnnotationFormat.CVAT,
                class_names=[face.class_name for face in faces],
                xyxy=[face.xyxy for face in faces],
                declared_size_wh=(float(width or 0), float(height or 0)),
                split=find_split_in_name(frame.subset),
            )


def _list_images(root: Element, default_subset: str) -> list[_Frame]:
    return [
        _Frame(
            name=image.get("name", ""),
            subset=image.get("subset", default_subset),
            size_wh=(image.get("width", ""), image.get("height", "")),
            shapes=[(shape.get("label", ""), shape) for shape in image],
        )
        for image in root.iterfind("image")
    ]


def _list_video_frames(root: Element, default_subset: str) -> list[_Frame]:
    """List the frames that a track has a shape for. CVAT writes the interpolated shapes too."""
    shapes_by_frame: dict[tuple[str, str], list[tuple[str, Element]]] = defaultdict(list)
    for track in root.iterfind("track"):
        for shape in track.iterfind("*[@frame]"):
            name = f"frame_{shape.attrib['frame'].zfill(6)}"
            shapes = shapes_by_frame[name, track.get("subset", default_subset)]
            if shape.get("outside") != "1":
                shapes.append((track.get("label", ""), shape))
    size_wh = (
        root.findtext("meta/*/original_size/width", ""),
        root.findtext("meta/*/original_size/height", ""),
    )
    return [_Frame(*key, size_wh, shapes) for key, shapes in shapes_by_frame.items()]


def _compute_box(shape: Element) -> list[float]:
    def get_numbers(*names: str) -> list[float]:
        return [parse_number(shape.attrib[name]) for name in names]

    degrees = parse_number(shape.get("rotation", "0"))
    if shape.tag == "polygon":
        points = shape.attrib["points"].strip("; ").split(";")
        return compute_enclosing_box([*map(float, point.split(","))] for point in points)
    if shape.tag == "ellipse":
        return compute_ellipse_box(get_numbers("cx", "cy"), get_numbers("rx", "ry"), degrees)
    if shape.tag == "mask":
        left, top, width, height = get_numbers("left", "top", "width", "height")
        return [left, top, left + width, top + height]
    left, top, right, bottom = xyxy = get_numbers("xtl", "ytl", "xbr", "ybr")
    return compute_rotated_box(xyxy, degrees, ((left + right) / 2, (top + bottom) / 2))
