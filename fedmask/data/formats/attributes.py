"""Reading the mask state of a box that is labeled "face" from its attributes or flags."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element

from fedmask.vision.labels import LABELS_BY_CLASS_NAME, Label, normalize_class_name

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_UNSET_VALUES = ("", "undefined")  # CVAT writes __undefined__.
_STATE_NAMES = ("state", "status", "maskstate", "maskstatus")


def resolve_face_class(label: str, attributes: Mapping[str, object]) -> str:
    """Return `label`, or for the label "face" the class name that its `attributes` state.

    A state is a value, as in `state=with_mask`, or a checkbox, as in `mask=true`. An unknown value
    is returned as it is, so that it is reported and not read as a face without a mask.
    """
    if not attributes or normalize_class_name(label) != "face":
        return label
    checkboxes: dict[Label, bool] = {}
    for name, value in attributes.items():
        normalized_name = normalize_class_name(name)
        normalized_value = normalize_class_name(str(value))
        name_label = LABELS_BY_CLASS_NAME.get(normalized_name)
        is_state = name_label is not None or normalized_name in _STATE_NAMES
        if name_label is not None and normalized_value in _BOOLEANS:
            checkboxes[name_label] = _BOOLEANS[normalized_value]
        elif normalized_value in LABELS_BY_CLASS_NAME or (
            is_state and normalized_value not in _UNSET_VALUES
        ):
            return str(value)
    # `incorrect` is often checked together with `mask`, and has the greater value.
    if checked_labels := [key for key, is_checked in checkboxes.items() if is_checked]:
        return max(checked_labels).name
    return Label.no_mask.name if Label.mask in checkboxes else label


def read_xml_attributes(element: Element) -> dict[str, str]:
    """Return the attributes of a shape in CVAT's own format, or in its export as Pascal VOC."""
    attributes = {
        entry.get("name", ""): entry.text or "" for entry in element.iterfind("attribute")
    }
    for entry in element.iterfind("attributes/attribute"):
        attributes[entry.findtext("name", "")] = entry.findtext("value", "")
    return attributes
