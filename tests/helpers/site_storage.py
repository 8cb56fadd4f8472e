"""Filling a site's storage, and inspecting it below its repositories."""

import subprocess

import numpy as np

from fedmask.storage.disk_reserve import RESERVE_FILE
from fedmask_client.storage.crops import LabeledImage
from fedmask_client.storage.directory import SiteDirectory

_PROBE_BYTES = 16
_PROBE_STRIDE = 1000  # smaller than a database page, so that every page of a crop is probed


def add_labeled_images(site, crops, labels):
    """Store each crop as one image. Every fifth is in the evaluation split."""
    site.open_crop_store().add_images(
        LabeledImage(b"%d" % index, crop[None], np.array([label]))
        for index, (crop, label) in enumerate(zip(crops, labels, strict=True))
    )


def list_group_ids(site):
    """Return the IDs of all stored tracks and images, ascending."""
    with site.database.open_snapshot() as connection:
        return [row["id"] for row in connection.execute("SELECT id FROM sightings ORDER BY id")]


def list_crop_ciphertexts(site, camera):
    """Return the stored bytes of each crop of `camera`."""
    query = "SELECT sealed FROM crops JOIN sightings ON sighting = sightings.id WHERE camera = ?"
    with site.database.open_snapshot() as connection:
        return [row["sealed"] for row in connection.execute(query, [camera])]


def find_files_containing(site, ciphertexts):
    """Return the names of the site's files that contain any part of `ciphertexts`.

    Closing a file releases the process's POSIX locks on it, so a child process reads the files.
    """
    probes = [
        ciphertext[start : start + _PROBE_BYTES]
        for ciphertext in ciphertexts
        for start in range(0, len(ciphertext) - _PROBE_BYTES, _PROBE_STRIDE)
    ]
    assert probes
    names = set()
    for path in site.path.iterdir():
        if path.name == RESERVE_FILE:  # It is large, and holds only random bytes.
            continue
        content = subprocess.run(["cat", path], capture_output=True, check=False).stdout
        if any(probe in content for probe in probes):
            names.add(path.name)
    return names


def insert_placeholder_tracks(site: SiteDirectory, track_count: int, *, crop_bytes: int) -> None:
    """Quickly count one track a minute from 1970 on, each with random bytes in place of a crop."""
    with site.database.open_transaction() as connection:
        for minute in range(track_count):
            group_id = connection.execute(
                "INSERT INTO sightings (digest, camera, began, ended, review, bytes) "
                "VALUES (randomblob(16), 'gate', :time, :time, 0, :crop_bytes)",
                {"time": 60 * minute, "crop_bytes": crop_bytes},
            ).lastrowid
            query = "INSERT INTO crops (sighting, sealed) VALUES (?, randomblob(?))"
            connection.execute(query, [group_id, crop_bytes])
            site.counts.add_person("gate", 60 * minute, None)
