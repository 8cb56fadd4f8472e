"""What a model file records about its origin: counts, digests and settings, but no paths."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from fedmask import __version__
from fedmask.common.schema import to_dict
from fedmask.data.annotations import AnnotatedImage, AnnotationFormat
from fedmask.models.serialization import ModelFile
from fedmask.training.initialization import START_FROM_SCRATCH

PARENT_MODEL_KEYS = ("start", "teacher")
"""The settings that name a model file. Provenance records that file's provenance instead."""


@dataclass(frozen=True)
class DataSummary:
    """The size of a training set, and a digest of its boxes and labels."""

    formats: list[AnnotationFormat]
    image_count: Annotated[int, Field(serialization_alias="pictures")]
    face_count: Annotated[int, Field(serialization_alias="faces")]
    labels_sha256: str


@dataclass(frozen=True)
class LibraryVersions:
    """The versions that a model was trained with."""

    fedmask: str
    torch: str


@dataclass(frozen=True)
class RunProvenance:
    """The inputs of a run. `settings` is the JSON form of the command's config."""

    data: DataSummary
    settings: dict[str, Any]
    versions: LibraryVersions
    hardware: str


def describe_run(
    images: Sequence[AnnotatedImage], config: object, device: torch.device
) -> RunProvenance:
    """Describe a run on `images`. `config` is a `@schema` with the keys `PARENT_MODEL_KEYS`."""
    settings = to_dict(config)
    for key in PARENT_MODEL_KEYS:
        if settings[key] not in (None, START_FROM_SCRATCH):
            settings[key] = ModelFile.load(Path(settings[key])).provenance
    return RunProvenance(
        data=_summarize_data(images),
        settings=settings,
        versions=LibraryVersions(fedmask=__version__, torch=str(torch.__version__)),
        hardware=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
    )


def _summarize_data(images: Sequence[AnnotatedImage]) -> DataSummary:
    digest = hashlib.sha256()
    for image in images:
        digest.update(image.xyxy.tobytes() + image.label.tobytes())
    return DataSummary(
        formats=sorted({image.format for image in images}),
        image_count=len(images),
        face_count=sum(len(image.label) for image in images),
        labels_sha256=digest.hexdigest(),
    )
