"""Downloading a public dataset from its pinned source (`fedmask data get`).

A dataset's manifest, `NAME.tsv` in this package, has each file's SHA-256 digest, and the split
that the documented results use.
"""

import csv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated, NamedTuple

import httpx
from pydantic import Field

from fedmask.common.errors import ConfigError, DataError, NetworkError
from fedmask.common.filesystem import write_atomic
from fedmask.common.hashing import compute_sha256
from fedmask.common.http_client import create_http_client
from fedmask.common.prefetch import submit_bounded
from fedmask.common.progress import track_progress

DATASET_URLS = {
    "md3": "https://raw.githubusercontent.com/iAmEthanMai/mask-detection-dataset/"
    "c5d6b886a9409a93d3b52387d562fdb38546eecf/data"
}

_MAX_FILE_BYTES = 32 * 2**20
_CONNECTION_COUNT = 8
_TIMEOUT_SECONDS = 30
_RESUME_REMEDY = "repeat the command to resume"


class ChecksumError(DataError):
    """A downloaded or existing file does not have the digest in the manifest."""


class ManifestEntry(NamedTuple):
    """One file, with its paths relative to the dataset's URL and to the output directory."""

    remote_path: str
    local_path: str
    sha256: str


@dataclass(frozen=True)
class DownloadReport:
    """The result of `download_dataset`. `downloaded_count` excludes files that already existed."""

    file_count: Annotated[int, Field(serialization_alias="files")]
    downloaded_count: Annotated[int, Field(serialization_alias="downloaded")]
    training_directory: Annotated[str, Field(serialization_alias="train")]
    validation_directory: Annotated[str, Field(serialization_alias="val")]


def read_manifest(name: str) -> list[ManifestEntry]:
    """List the images and annotation files of the dataset `name`."""
    lines = (files(__package__) / f"{name}.tsv").read_text().splitlines()
    entries = []
    for row in csv.DictReader(lines, delimiter="\t"):
        stem = row["image"]
        local_stem = f"{row['split']}/{stem}"
        entries.append(ManifestEntry(f"images/{stem}.png", f"{local_stem}.png", row["png_sha256"]))
        entries.append(ManifestEntry(f"xml/{stem}.xml", f"{local_stem}.xml", row["xml_sha256"]))
    return entries


def download_dataset(
    name: str, output_directory: Path, mirror_url: str | None = None
) -> DownloadReport:
    """Download the dataset `name` into `train` and `val` below `output_directory`.

    Existing files with the right digest are kept, so an interrupted download resumes.

    Raises:
        ChecksumError: A file has another digest. An existing file is never overwritten.
        NetworkError: A request failed.
    """
    if name not in DATASET_URLS:
        raise ConfigError(f"unknown dataset '{name}'", f"choose from {', '.join(DATASET_URLS)}")
    entries = read_manifest(name)
    base_url = (mirror_url or DATASET_URLS[name]).rstrip("/")
    downloaded_count = 0
    with (
        create_http_client(timeout=_TIMEOUT_SECONDS, follow_redirects=True) as client,
        ThreadPoolExecutor(_CONNECTION_COUNT) as pool,
    ):
        download = partial(_download_if_missing, client, base_url, output_directory)
        futures = submit_bounded(pool, download, entries, max_pending=_CONNECTION_COUNT)
        for _, future in track_progress(futures, "Downloading", len(entries)):
            if future.result():
                downloaded_count += 1
    return DownloadReport(
        file_count=len(entries),
        downloaded_count=downloaded_count,
        training_directory=str(output_directory / "train"),
        validation_directory=str(output_directory / "val"),
    )


def _download_if_missing(
    client: httpx.Client, base_url: str, output_directory: Path, entry: ManifestEntry
) -> bool:
    """Verify the local file, or download it. Return whether it was downloaded."""
    path = output_directory / entry.local_path
    if path.exists():
        if compute_sha256(path.read_bytes()) != entry.sha256:
            raise ChecksumError(
                f"{path}: differs from the published file", "remove it, or change --out"
            )
        return False
    url = f"{base_url}/{entry.remote_path}"
    content = _fetch_url(client, url)
    if compute_sha256(content) != entry.sha256:
        raise ChecksumError(f"{url}: SHA-256 mismatch", "try again, or use another --mirror")
    write_atomic(path, content)
    return True


def _fetch_url(client: httpx.Client, url: str) -> bytes:
    """Return the response body, truncated soon after `_MAX_FILE_BYTES`."""
    content = bytearray()
    try:
        with client.stream("GET", url) as response:
            if not response.is_success:
                raise NetworkError(f"{url}: HTTP status {response.status_code}", _RESUME_REMEDY)
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > _MAX_FILE_BYTES:
                    break
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise NetworkError(f"{url}: {str(error) or 'timed out'}", _RESUME_REMEDY) from None
    return bytes(content)
