"""Reading each JSON and XML file once, and passing it to the parser of its format."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from fedmask.common.errors import DataError
from fedmask.common.filesystem import read_bytes
from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import RawAnnotation
from fedmask.data.file_index import FileIndex
from fedmask.data.formats.coco import is_coco_document, parse_coco_document
from fedmask.data.formats.cvat import parse_cvat_document
from fedmask.data.formats.label_studio import is_label_studio_document, parse_label_studio_document
from fedmask.data.formats.labelme import is_labelme_document, parse_labelme_document
from fedmask.data.formats.parsing import summarize_errors
from fedmask.data.formats.voc import parse_voc_document

_MAX_XML_BYTES = 128 * 2**20  # The parsed tree takes about ten times as much memory.


def read_json_annotations(index: FileIndex, issues: IssueCollector) -> Iterator[RawAnnotation]:
    """Read each COCO, Label Studio and LabelMe file. Other JSON files are ignored."""
    for path in index.list_paths(".json"):
        with issues.capture_errors(), summarize_errors(path, issues) as file_issues:
            document = _read_json(path)
            if is_labelme_document(document):
                yield from parse_labelme_document(path, document, index)
            elif is_label_studio_document(document):
                yield from parse_label_studio_document(path, document, index, file_issues)
            elif is_coco_document(document):
                yield from parse_coco_document(path, document, index, file_issues)


def read_xml_annotations(index: FileIndex, issues: IssueCollector) -> Iterator[RawAnnotation]:
    """Read each Pascal VOC and CVAT file. Other XML files are ignored."""
    for path in index.list_paths(".xml"):
        with issues.capture_errors(), summarize_errors(path, issues) as file_issues:
            root = _read_xml(path)
            tag_without_namespace = root.tag.rpartition("}")[2]
            if tag_without_namespace == "annotation":
                yield parse_voc_document(path, root, index)
            elif tag_without_namespace == "annotations":
                yield from parse_cvat_document(path, root, index, file_issues)


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path}: not valid JSON ({error})", "export it again") from None


def _read_xml(path: Path) -> Element:
    content = read_bytes(path, _MAX_XML_BYTES).lstrip(b" \t\r\n")
    try:
        return ElementTree.fromstring(content)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"{path}: not valid XML ({error})", "export it again") from None
