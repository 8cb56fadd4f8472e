"""The files that describe a YOLO dataset: data.yaml, Darknet's obj.data, and class lists."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from fedmask.common.errors import DataError, join_lines
from fedmask.common.filesystem import MAX_SMALL_FILE_BYTES, read_text

YAML_SUFFIXES = (".yaml", ".yml")
CONFIG_SUFFIXES = (*YAML_SUFFIXES, ".data")

_CLASS_LIST_NAMES = ("classes.txt", "labels.txt", "_darknet.labels")
_KEYPOINT_DIMENSIONS = (2, 3)  # x and y, and optionally the visibility
# The mirror permutations that suit the order eyes, nose, mouth corners. Tools write the identity
# if the user has set none.
_LANDMARK_FLIP_INDICES = (None, list("10243"), list("01234"))


@dataclass(frozen=True)
class LabelSchema:
    """How to interpret the rows of a label file.

    Attributes:
        keypoint_shape: The number of keypoints, and of values for each, if it is declared.
        has_landmark_order: False if `flip_idx` contradicts the order of `AnnotatedImage.landmarks`.
    """

    class_names: dict[int, str]
    keypoint_shape: tuple[int, int] | None = None
    has_landmark_order: bool = True


def is_class_list(path: Path) -> bool:
    """Return whether `path` has the name of a file that may list YOLO classes."""
    suffixes = (*YAML_SUFFIXES, ".names")
    return path.suffix.lower() in suffixes or path.name.lower() in _CLASS_LIST_NAMES


def read_config(path: Path) -> dict[str, Any]:
    """Read a YAML or a Darknet file as a mapping, whose scalars are all strings."""
    text = read_text(path, MAX_SMALL_FILE_BYTES)
    if path.suffix.lower() not in YAML_SUFFIXES:
        entries = (line.partition("#")[0].partition("=") for line in text.splitlines())
        return {key.strip(): value.strip() for key, _, value in entries}
    try:
        # BaseLoader keeps every scalar a string, so a class named "no" does not become False.
        document = yaml.load(text, yaml.BaseLoader)  # noqa: S506
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DataError(f"{path}: not valid YAML ({join_lines(error)})") from None
    return document if isinstance(document, dict) else {}


def read_label_schema(path: Path) -> LabelSchema:
    """Read a file for which `is_class_list` is true."""
    if path.suffix.lower() not in YAML_SUFFIXES:
        lines = read_text(path, MAX_SMALL_FILE_BYTES).strip().splitlines()
        return LabelSchema(dict(enumerate(map(str.strip, lines))))
    config = read_config(path)
    return LabelSchema(
        class_names=_parse_class_names(path, config.get("names", [])),
        keypoint_shape=_parse_keypoint_shape(path, config.get("kpt_shape")),
        has_landmark_order=config.get("flip_idx") in _LANDMARK_FLIP_INDICES,
    )


def _parse_class_names(path: Path, names: Any) -> dict[int, str]:
    error = DataError(
        f"{path}: cannot read the class names",
        "write one name for each class, as in 'names: [no_mask, mask]' or 'names: {0: no_mask}'",
    )
    entries = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(entries, dict) or not all(isinstance(name, str) for name in entries.values()):
        raise error
    try:
        return {int(class_index): name for class_index, name in entries.items()}
    except ValueError:
        raise error from None


def _parse_keypoint_shape(path: Path, shape: Any) -> tuple[int, int] | None:
    if shape is None:
        return None
    error = DataError(f"{path}: kpt_shape is not [COUNT, 2] or [COUNT, 3]", "correct it")
    try:
        count, dimension = map(int, shape)
    except (TypeError, ValueError):
        raise error from None
    if count < 0 or dimension not in _KEYPOINT_DIMENSIONS:
        raise error
    return count, dimension
