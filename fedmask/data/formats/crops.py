"""Pre-cropped faces: one face for each image, in a directory that is named after its class."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from statistics import median

from fedmask.common.errors import DataError
from fedmask.data.annotations import AnnotationFormat, RawAnnotation
from fedmask.data.class_mapping import ClassMap, is_known_class
from fedmask.data.file_index import FileIndex
from fedmask.data.split_names import is_layout_name
from fedmask.vision.images import read_image_header
from fedmask.vision.labels import normalize_class_name

_MAX_TYPICAL_CROP_SIDE = 256
_MAX_SIDE_RATIO = 2  # of an unknown directory's images to those of the known classes
_SIZE_SAMPLE_COUNT = 25


def read_crop_annotations(
    root: Path, index: FileIndex, box_annotations: Sequence[RawAnnotation], class_map: ClassMap
) -> list[RawAnnotation]:
    """Annotate the images in directories that `box_annotations` do not cover.

    An image's class is its innermost directory that has a known class name. A directory with an
    unknown name is a class too, so that it is reported, unless its images may be whole scenes.
    """
    known: list[tuple[str, Path]] = []
    unknown: dict[str, list[Path]] = defaultdict(list)
    for image_path, names in _list_candidates(root, index, box_annotations):
        if class_names := [name for name in names if is_known_class(name, class_map)]:
            known.append((class_names[-1], image_path))
        elif image_path.parent != root and names and not is_layout_name(names[-1]):
            unknown[names[-1]].append(image_path)

    has_unread_labels = not known and index.list_paths(".json", ".csv")
    entries = [] if box_annotations and _is_auxiliary_directory(known, class_map) else known
    if unknown and not (box_annotations or index.list_paths(".xml") or has_unread_labels):
        known_side = _measure_typical_side([path for _, path in known])
        max_side = max(_MAX_TYPICAL_CROP_SIDE, _MAX_SIDE_RATIO * known_side)
        for name, paths in unknown.items():
            if _measure_typical_side(paths) <= max_side:
                entries += [(name, path) for path in paths]
    return [
        RawAnnotation(path.parent, path, AnnotationFormat.CROPS, [name], xyxy=[])
        for name, path in entries
    ]


def _list_candidates(
    root: Path, index: FileIndex, box_annotations: Sequence[RawAnnotation]
) -> Iterator[tuple[Path, list[str]]]:
    """Yield each image that may be a crop, with the directory names that may be its class."""
    annotated_paths = defaultdict(list)
    for annotation in box_annotations:
        annotated_paths[annotation.image_path.stem].append(annotation.image_path)
    covered_directories = {annotation.image_path.parent for annotation in box_annotations}
    # The directory of a whole dataset may be named like a class, as face_mask is.
    dataset_directories = {parent for path in covered_directories for parent in path.parents}
    label_file_stems = {path.with_suffix("") for path in index.list_paths(".xml", ".txt")}
    for image_path in index.image_paths:
        if (
            image_path.parent in covered_directories
            or image_path.with_suffix("") in label_file_stems
        ):
            continue
        original_paths = annotated_paths.get(image_path.stem.removesuffix("_mask"), [])
        if _is_segmentation_map(image_path, original_paths):
            continue
        depth = len(image_path.parts) - len(root.parts) - 1
        directories = image_path.parents[:depth][::-1] if depth else [root]
        names = [path.absolute().name for path in directories if path not in dataset_directories]
        yield image_path, names


def _is_auxiliary_directory(entries: Sequence[tuple[str, Path]], class_map: ClassMap) -> bool:
    """Return whether all `entries` are large images in `masks`, as segmentation maps are."""
    names = {normalize_class_name(name) for name, _ in entries}
    has_one_class = len(names) == 1 and names <= {"mask", "masks"} - class_map.keys()
    paths = [path for _, path in entries]
    return has_one_class and _measure_typical_side(paths) > _MAX_TYPICAL_CROP_SIDE


def _is_segmentation_map(path: Path, original_paths: Collection[Path]) -> bool:
    """Return whether `path` has the size of an annotated image of its name, as in `masks/`."""
    return bool(original_paths) and _read_size(path) in map(_read_size, original_paths)


def _measure_typical_side(paths: Sequence[Path]) -> float:
    """Return the median longer side of a sample of `paths`, or 0 if there are none."""
    sample = paths[:: max(1, len(paths) // _SIZE_SAMPLE_COUNT)]
    return median([max(_read_size(path)) for path in sample] or [0])


def _read_size(path: Path) -> tuple[int, int]:
    try:
        return read_image_header(path).size_wh
    except (DataError, OSError):  # It is reported if the image is used.
        return 0, 0
