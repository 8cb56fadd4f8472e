"""`fedmask client export-data`: writing the labeled crops as a dataset."""

import csv
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fedmask.common.errors import ConfigError, DataError
from fedmask.common.logging import logger
from fedmask.common.progress import track_progress
from fedmask.common.time_range import parse_time_range
from fedmask.data.crop_groups import format_crop_file_name
from fedmask.storage.state_directory import check_directory_is_empty
from fedmask.vision.labels import Label
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.keys import KeyPurpose
from fedmask_client.storage.labeled_crops import LabeledCrop, LabeledCropReader

_MANIFEST_FILE = "labels.csv"
_MANIFEST_COLUMNS = ("file", "label", "camera", "time", "labeled_by", "labeled_time")
_STAGING_DIRECTORY = ".incomplete"  # Dataset readers skip hidden directories.
_PRIVATE_DIRECTORY_MODE = 0o700

_open_private_file = partial(os.open, mode=0o600)


@dataclass(frozen=True, kw_only=True)
class ExportSummary:
    """Where the dataset is, and its number of faces by `Label` name."""

    output_directory: Annotated[str, Field(serialization_alias="out")]
    face_counts: Annotated[dict[str, int], Field(serialization_alias="faces")]
    note: str = "These files are unencrypted, and `forget` does not erase them."


def export_labeled_faces(
    directory: SiteDirectory,
    output_directory: Path,
    camera: str | None,
    since: str | None,
    until: str | None,
) -> ExportSummary:
    """Write `train/LABEL/*.png`, `val/LABEL/*.png` and `labels.csv`, or nothing if that fails.

    `val` is the site's evaluation split. `since` and `until` are ISO dates or times.
    """
    start_time, end_time = parse_time_range(since, until)
    if camera is not None and camera not in (names := directory.cameras.get_known_names()):
        raise ConfigError(f"there is no camera '{camera}'", f"this site has {sorted(names)}")
    if output_directory.resolve().is_relative_to(directory.path.resolve()):
        raise ConfigError(
            f"--out {output_directory}: inside the site directory", "choose a path outside it"
        )
    reader = LabeledCropReader(directory.database, directory.keys.derive_key(KeyPurpose.CROPS))
    with _open_staging_directory(output_directory) as staging_directory:
        crops = reader.iterate_crops(camera, start_time, end_time)
        counts = _write_crops(track_progress(crops, "Exporting", None), staging_directory)
        if not counts:
            raise DataError(
                f"{directory.path}: has no labeled faces to export",
                "label some in the Review tab, or widen --camera, --since and --until",
            )
    return ExportSummary(
        output_directory=str(output_directory),
        face_counts={label.name: counts[label] for label in Label},
    )


@contextmanager
def _open_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a private directory, whose entries move to `output_directory` if the block succeeds."""
    check_directory_is_empty(output_directory)
    is_new = not output_directory.exists()
    output_directory.mkdir(_PRIVATE_DIRECTORY_MODE, parents=True, exist_ok=True)
    staging_directory = output_directory / _STAGING_DIRECTORY
    staging_directory.mkdir(_PRIVATE_DIRECTORY_MODE)  # It fails beside a concurrent export.
    try:
        yield staging_directory
        for path in list(staging_directory.iterdir()):
            path.rename(output_directory / path.name)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(output_directory)) from None
    finally:
        shutil.rmtree(staging_directory)
        if is_new:
            with suppress(OSError):  # It is empty only after a failure.
                output_directory.rmdir()


def _write_crops(crops: Iterable[LabeledCrop | None], root: Path) -> Counter[Label]:
    counts = Counter[Label]()
    damaged_count = 0
    # The byte-order mark makes spreadsheets read UTF-8.
    with open(
        root / _MANIFEST_FILE, "x", encoding="utf-8-sig", newline="", opener=_open_private_file
    ) as manifest_file:
        manifest = csv.writer(manifest_file)
        manifest.writerow(_MANIFEST_COLUMNS)
        for crop in crops:
            if crop is None:
                damaged_count += 1
                continue
            relative_path = _write_crop(crop, root)
            manifest.writerow(
                [
                    relative_path.as_posix(),
                    crop.label.name,
                    crop.camera,
                    _format_time(crop.start_time),
                    crop.user_name,
                    _format_time(crop.label_time),
                ]
            )
            counts[crop.label] += 1
    if damaged_count:
        logger.warning("%d damaged crops were quarantined, and not exported", damaged_count)
    return counts


def _write_crop(crop: LabeledCrop, root: Path) -> Path:
    """Write `crop` below `root`, and return its relative path."""
    split_directory = root / ("val" if crop.is_evaluation else "train")
    class_directory = split_directory / crop.label.name
    for directory in (split_directory, class_directory):
        directory.mkdir(_PRIVATE_DIRECTORY_MODE, exist_ok=True)
    path = class_directory / format_crop_file_name(crop.group_digest, crop.id)
    with open(path, "xb", opener=_open_private_file) as file:
        file.write(crop.png)
    return path.relative_to(root)


def _format_time(unix_time: float | None) -> str:
    if unix_time is None:
        return ""
    return datetime.fromtimestamp(unix_time).astimezone().isoformat(timespec="seconds")
