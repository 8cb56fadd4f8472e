"""Mapping a dataset's class names to labels, by name and never by position."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fedmask.common.errors import ConfigError
from fedmask.common.issues import DataIssue, UnusableDataError
from fedmask.vision.labels import LABELS_BY_CLASS_NAME, UNLABELED, Label, normalize_class_name

ClassMap = Mapping[str, int | None]
"""Normalized class names to a `Label`, to `UNLABELED`, or to None, which drops the box."""

_MAP_TARGETS: dict[str, int | None] = {**Label.__members__, "face": UNLABELED, "ignore": None}
_MAX_LISTED_NAMES = 20


class ClassOccurrence(NamedTuple):
    """A class name, and a file or directory that uses it."""

    name: str
    source_path: Path


class UnknownClassError(UnusableDataError):
    """Some class names have no label. `occurrences` lists every use of those names."""

    def __init__(
        self, occurrences: Sequence[ClassOccurrence], issues: Iterable[DataIssue] = ()
    ) -> None:
        example_paths = dict(occurrences)
        names = sorted(example_paths)
        noun = "name" if len(names) == 1 else "names"
        listing = ", ".join(
            f"{name!r} (in {example_paths[name]})" for name in names[:_MAX_LISTED_NAMES]
        )
        mask_argument, ignore_argument = (f"{names[0]}={label}" for label in ("mask", "ignore"))
        remedy = (
            f"map each to a label, as in --map {mask_argument!r} (or no_mask, incorrect, ignore)"
        )
        if example_paths[names[0]].is_dir():
            remedy = (
                f"skip a directory with --map {ignore_argument!r}; only if each of its images is "
                "one cropped face, map it to no_mask, mask or incorrect"
            )
        super().__init__(f"unknown class {noun} {listing}", remedy, issues)
        self.occurrences = tuple(occurrences)


def parse_class_map(arguments: Iterable[str]) -> ClassMap:
    """Parse the `NAME=LABEL` values of `--map`."""
    class_map = {}
    for argument in arguments:
        name, separator, target = argument.rpartition("=")
        if not separator or target.strip() not in _MAP_TARGETS:
            raise ConfigError(
                f"--map {argument}: expected NAME=LABEL",
                f"choose LABEL from {', '.join(_MAP_TARGETS)}",
            )
        class_map[normalize_class_name(name)] = _MAP_TARGETS[target.strip()]
    return class_map


def is_known_class(name: str, class_map: ClassMap) -> bool:
    """Return whether `name` is a known synonym or is in `class_map`."""
    normalized_name = normalize_class_name(name)
    return normalized_name in LABELS_BY_CLASS_NAME or normalized_name in class_map


def resolve_class_names(
    occurrences: Collection[ClassOccurrence], class_map: ClassMap
) -> dict[str, int | None]:
    """Return the label of each class name as it is spelled. `class_map` overrides the synonyms.

    Raises:
        UnknownClassError: A name is neither a known synonym nor in `class_map`.
    """
    normalized_names = {name: normalize_class_name(name) for name, _ in occurrences}
    labels = {**LABELS_BY_CLASS_NAME, **class_map}
    # "face" means no_mask in a dataset that has a mask class, and an unknown state in any other.
    has_mask_class = any(labels.get(name) == Label.mask for name in normalized_names.values())
    labels.setdefault("face", Label.no_mask if has_mask_class else UNLABELED)

    unknown = [entry for entry in occurrences if normalized_names[entry.name] not in labels]
    if unknown:
        raise UnknownClassError(unknown)
    return {name: labels[normalized] for name, normalized in normalized_names.items()}
