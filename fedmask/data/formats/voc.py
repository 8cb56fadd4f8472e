"""Pascal VOC: one XML file for each image. LabelMe's XML differs by its polygons."""

from pathlib import Path
from xml.etree.ElementTree import Element

from fedmask.common.errors import DataError
from fedmask.data.annotations import AnnotationFormat, RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.attributes import read_xml_attributes, resolve_face_class
from fedmask.data.formats.geometry import compute_enclosing_box, parse_number

# In an element path, `{*}` matches any XML namespace or none.
_CORNER_PATHS = [f"{{*}}bndbox/{{*}}{name}" for name in ("xmin", "ymin", "xmax", "ymax")]


def parse_voc_document(path: Path, root: Element, index: FileIndex) -> RawAnnotation:
    """Parse an XML file whose root element is `<annotation>`."""
    image_path = index.require_own_image(path, _get_text(root, "{*}filename"))
    faces = [face for face in root.findall("{*}object") if _get_text(face, "{*}deleted") != "1"]
    try:
        xyxy = [_parse_box(face) for face in faces]
        width = parse_number(_get_text(root, "{*}size/{*}width") or "0")
        height = parse_number(_get_text(root, "{*}size/{*}height") or "0")
    except ValueError as error:
        raise DataError(
            f"{path}: a box coordinate or the size is missing or not a number ({error})"
        ) from None
    return RawAnnotation(
        source_path=path,
        image_path=image_path,
        format=AnnotationFormat.VOC,
        class_names=[
            resolve_face_class(_get_text(face, "{*}name"), read_xml_attributes(face))
            for face in faces
        ],
        xyxy=xyxy,
        declared_size_wh=(width, height),
    )


def _parse_box(face: Element) -> list[float]:
    points = face.findall("{*}polygon/{*}pt")
    if points and face.find("{*}bndbox") is None:
        return compute_enclosing_box(
            [parse_number(_get_text(point, axis)) for axis in ("{*}x", "{*}y")] for point in points
        )
    return [parse_number(_get_text(face, corner)) for corner in _CORNER_PATHS]


def _get_text(element: Element, child_path: str) -> str:
    return element.findtext(child_path, "").strip()
