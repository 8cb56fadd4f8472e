"""Reading a dataset. Its annotation formats are recognized by their files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedmask.common.errors import DataError
from fedmask.common.issues import DataIssue, IssueCollector, UnusableDataError
from fedmask.data.annotations import AnnotatedImage, AnnotationFormat, RawAnnotation
from fedmask.data.class_mapping import (
    ClassMap,
    ClassOccurrence,
    is_known_class,
    resolve_class_names,
)
from fedmask.data.crop_groups import get_group_digest
from fedmask.data.formats.crops import read_crop_annotations
from fedmask.data.formats.csv_boxes import read_csv_annotations
from fedmask.data.formats.documents import read_json_annotations, read_xml_annotations
from fedmask.data.formats.wider import WIDER_CLASS_NAME, read_wider_annotations
from fedmask.data.formats.yolo import read_yolo_annotations
from fedmask.data.layout import get_own_split
from fedmask.data.normalization import normalize_annotation
from fedmask.data.scope import DatasetScope, resolve_enclosing_scope, resolve_scope
from fedmask.data.split_names import Split
from fedmask.data.splits import find_held_out_images
from fedmask.vision.labels import UNLABELED

_BOX_FORMAT_READERS = (
    read_json_annotations,
    read_xml_annotations,
    read_yolo_annotations,
    read_wider_annotations,
    read_csv_annotations,
)
_BOX_TOLERANCE_PIXELS = 2


@dataclass(frozen=True)
class Dataset:
    """The images that were read, and the issues of the files that were skipped or are suspect.

    Attributes:
        held_out_paths: The paths of the `images` that are in a validation or test split.
    """

    images: list[AnnotatedImage]
    issues: tuple[DataIssue, ...]
    held_out_paths: frozenset[Path] = frozenset()


def read_dataset(
    root: Path,
    class_map: ClassMap | None = None,
    *,
    thorough: bool = False,
    for_evaluation: bool = False,
) -> Dataset:
    """Read every annotated image of `root`, sorted by path. Pixels are not decoded.

    Args:
        root: A directory, a config file such as data.yaml, a list of images or a label file.
        thorough: Add a warning for each image without annotations, instead of one for all of
            them, and for each image that has an empty box.
        for_evaluation: If `root` is a config file, read only its validation split.

    Raises:
        UnusableDataError: No image could be read, or a class is unknown (`UnknownClassError`).
    """
    class_map = class_map or {}
    with _collect_issues() as issues:
        scope = resolve_scope(root, issues, for_evaluation=for_evaluation)
        scope, annotations = _read_scope(root, scope, class_map, issues)
        labels_by_name = _resolve_labels(annotations, class_map)
        images = _merge_annotations(annotations, labels_by_name, issues, thorough=thorough)
        if not images:
            raise UnusableDataError(
                f"{root}: no labeled images",
                "expected labels as Pascal VOC, YOLO, COCO, CVAT XML, Label Studio JSON, LabelMe, "
                "Roboflow CSV or WIDER, or cropped faces in directories such as mask and no_mask",
            )
        held_out_paths = find_held_out_images(scope, annotations, issues)

    annotated_paths = {annotation.image_path for annotation in annotations}
    unannotated_paths = set(scope.list_selected_images()) - annotated_paths
    if thorough:
        for path in sorted(unannotated_paths):
            issues.add_warning(f"{path}: has no labels")
    elif unannotated_paths:
        issues.add_warning(f"{root}: skipped {len(unannotated_paths)} images that have no labels")
    held_out_paths &= {image.path for image in images}
    return Dataset(images, tuple(issues), frozenset(held_out_paths))


def read_evaluation_dataset(
    root: Path, class_map: ClassMap | None = None, *, keep_training_images: bool = False
) -> Dataset:
    """Read the validation and test splits of `root`, or all its images if it has no such split.

    Args:
        keep_training_images: Keep the other images too, with a warning. A config file still
            stands for its validation split.

    Raises:
        UnusableDataError: As `read_dataset`.
    """
    dataset = read_dataset(root, class_map, for_evaluation=True)
    held_out_images = [image for image in dataset.images if image.path in dataset.held_out_paths]
    training_count = len(dataset.images) - len(held_out_images)
    if not held_out_images or not training_count:
        return dataset
    issues = IssueCollector()
    issues.extend(dataset.issues)
    if not keep_training_images:
        issues.add_warning(f"{root}: skipped {training_count} training images")
        return replace(dataset, images=held_out_images, issues=tuple(issues))
    # WIDER FACE's protocol selects the validation images itself.
    if any(image.format is not AnnotationFormat.WIDER for image in held_out_images):
        issues.add_warning(
            f"{root}: {training_count} of its {len(dataset.images)} images are for training; "
            "to exclude them, name the validation split"
        )
    return replace(dataset, issues=tuple(issues))


def read_training_datasets(
    roots: Sequence[Path], class_map: ClassMap | None = None, *, keep_exported_crops: bool = False
) -> Dataset:
    """Read and join the datasets in `roots`, without their validation and test splits.

    A root that has no other images is kept whole, with a warning.

    Args:
        keep_exported_crops: Keep both splits of `client export-data`, which moves a site's data.

    Raises:
        UnusableDataError: As `read_dataset`, for any of `roots`.
    """
    images_by_path: dict[Path, AnnotatedImage] = {}
    with _collect_issues() as issues:
        for root in roots:
            dataset = read_dataset(root, class_map)
            issues.extend(dataset.issues)
            images = _select_training_images(
                dataset, root, issues, keep_exported_crops=keep_exported_crops
            )
            images_by_path |= {image.path.absolute(): image for image in images}
    return Dataset(list(images_by_path.values()), tuple(issues))


def _select_training_images(
    dataset: Dataset, root: Path, issues: IssueCollector, *, keep_exported_crops: bool
) -> list[AnnotatedImage]:
    held_out_paths = dataset.held_out_paths
    is_all_held_out = len(held_out_paths) == len(dataset.images)
    if is_all_held_out or (not held_out_paths and get_own_split(root) is Split.HELD_OUT):
        issues.add_warning(
            f"{root}: has only validation or test images, and all {len(dataset.images)} are used "
            "for training; do not evaluate on them"
        )
        return dataset.images
    images = [
        image
        for image in dataset.images
        if image.path not in held_out_paths or (keep_exported_crops and get_group_digest(image))
    ]
    if skipped_count := len(dataset.images) - len(images):
        issues.add_warning(f"{root}: skipped {skipped_count} validation and test images")
    if kept_count := len(held_out_paths) - skipped_count:
        issues.add_warning(
            f"{root}: its {kept_count} exported validation crops are split anew, and may be used "
            "for training; to exclude them, name the train directory"
        )
    return images


@contextmanager
def _collect_issues() -> Iterator[IssueCollector]:
    """Yield a new collector, whose issues are attached to an `UnusableDataError` in the block."""
    issues = IssueCollector()
    try:
        yield issues
    except UnusableDataError as error:
        issues.extend(error.issues)
        error.issues = tuple(issues)
        raise


def _read_scope(
    root: Path, scope: DatasetScope, class_map: ClassMap, issues: IssueCollector
) -> tuple[DatasetScope, list[RawAnnotation]]:
    """Read `root`'s annotations. If a directory has none, search the dataset around it."""
    inner_issues = IssueCollector()
    annotations = _read_annotations(scope, class_map, inner_issues)
    has_boxes = any(entry.format is not AnnotationFormat.CROPS for entry in annotations)
    has_known_crops = any(
        is_known_class(name, class_map) for entry in annotations for name in entry.class_names
    )
    if root.is_dir() and not has_boxes and not has_known_crops:
        outer_issues = IssueCollector()
        outer_scope = resolve_enclosing_scope(root)
        found = _read_annotations(outer_scope, class_map, outer_issues) if outer_scope else []
        if outer_scope and any(entry.format is not AnnotationFormat.CROPS for entry in found):
            issues.extend(outer_issues)
            return outer_scope, found
        if not annotations and not inner_issues.has_errors:
            issues.extend(outer_issues)
    issues.extend(inner_issues)
    return scope, annotations


def _read_annotations(
    scope: DatasetScope, class_map: ClassMap, issues: IssueCollector
) -> list[RawAnnotation]:
    annotations: list[RawAnnotation] = []
    for read_format in _BOX_FORMAT_READERS:
        annotations += read_format(scope.index, issues)
    annotations += read_crop_annotations(scope.directory, scope.index, annotations, class_map)
    return list(filter(scope.is_selected, annotations))


def _resolve_labels(
    annotations: Sequence[RawAnnotation], class_map: ClassMap
) -> dict[str, int | None]:
    occurrences = {
        ClassOccurrence(name, annotation.source_path)
        for annotation in annotations
        if annotation.format is not AnnotationFormat.WIDER
        for name in set(annotation.class_names)
    }
    return {WIDER_CLASS_NAME: UNLABELED, **resolve_class_names(sorted(occurrences), class_map)}


def _merge_annotations(
    annotations: Sequence[RawAnnotation],
    labels_by_name: Mapping[str, int | None],
    issues: IssueCollector,
    *,
    thorough: bool,
) -> list[AnnotatedImage]:
    """Keep the first valid annotation of each image, and report later ones that contradict it."""
    images: dict[Path, AnnotatedImage] = {}
    source_paths: dict[Path, Path] = {}
    for annotation in annotations:
        with issues.capture_errors():
            image = normalize_annotation(annotation, labels_by_name)
            if thorough:
                _report_empty_boxes(annotation, image, labels_by_name, issues)
            if image.path not in images:
                images[image.path] = image
                source_paths[image.path] = annotation.source_path
            elif not _have_same_faces(images[image.path], image):
                raise DataError(
                    f"{annotation.source_path}: contradicts {source_paths[image.path]}",
                    "remove one of them",
                )
    return [images[path] for path in sorted(images)]


def _report_empty_boxes(
    annotation: RawAnnotation,
    image: AnnotatedImage,
    labels_by_name: Mapping[str, int | None],
    issues: IssueCollector,
) -> None:
    mapped_names = [name for name in annotation.class_names if labels_by_name[name] is not None]
    if empty_count := len(mapped_names) - len(image.label):
        issues.add_warning(
            f"{annotation.source_path}: "
            f"{image.path.name} has {empty_count} boxes that are empty or outside the image"
        )


def _have_same_faces(first: AnnotatedImage, second: AnnotatedImage) -> bool:
    """Return whether two annotations of one image are equal, up to rounding and order."""
    is_near = np.abs(first.xyxy[:, None] - second.xyxy).max(-1) <= _BOX_TOLERANCE_PIXELS
    is_match = is_near & (first.label[:, None] == second.label)
    return bool(is_match.any(0).all() and is_match.any(1).all())
