"""The operator's reference set in a server directory: `fedmask server add-data`, and loading it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from fedmask.common.issues import IssueCollector
from fedmask.data.annotations import AnnotatedImage
from fedmask.data.face_crops import FaceCrops, load_face_crops
from fedmask.vision.crops import decode_crop, encode_crop
from fedmask_server.federation.reference_sets import ReferenceSet, create_reference_sets
from fedmask_server.storage.audit_log import AuditEventKind
from fedmask_server.storage.directory import ServerDirectory
from fedmask_server.storage.reference_faces import StoredFace

_MAX_EVALUATED_FACES = 5000  # It bounds the memory, and the time that the gate adds to a round.


@dataclass(frozen=True)
class ReferenceSummary:
    """How many images and faces were read, and how many faces the reference set now has."""

    image_count: Annotated[int, Field(serialization_alias="pictures")]
    stored_count: Annotated[int, Field(serialization_alias="stored")]
    total_count: Annotated[int, Field(serialization_alias="reference_faces")]


class ReferenceStore:
    """A running server uses added faces from its next round on."""

    def __init__(self, directory: ServerDirectory) -> None:
        self._directory = directory
        self._repository = directory.reference_faces
        self._revision: int | None = None
        self._sets: list[ReferenceSet] = []

    def add_images(
        self, images: Sequence[AnnotatedImage], issues: IssueCollector, *, replace: bool = False
    ) -> ReferenceSummary:
        """Store the labeled faces of `images`; with `replace`, instead of the stored ones.

        Raises:
            DataError: No face has a mask label. The stored faces are unchanged.
        """
        faces = load_face_crops(images, issues)
        stored_faces = list(map(StoredFace, map(encode_crop, faces.crops), faces.label.tolist()))
        with self._directory.database.open_transaction():
            if replace:
                self._repository.delete_faces()
            self._repository.add_faces(stored_faces)
            total_count = self._repository.count_faces()
            self._directory.audit_log.add_event(
                AuditEventKind.REFERENCE, f"added {len(faces)} faces, {total_count} in total"
            )
        return ReferenceSummary(faces.count_groups(), len(faces), total_count)

    def load_sets(self) -> list[ReferenceSet]:
        """Return the sets that a candidate must pass. They are cached until the faces change."""
        revision = self._repository.get_revision()
        if not self._sets or revision != self._revision:
            groups = [
                (decode_crop(face.png)[None], np.array([face.label]))
                for face in self._repository.list_faces(_MAX_EVALUATED_FACES)
            ]
            self._sets = create_reference_sets(FaceCrops.concatenate(groups))
            self._revision = revision
        return self._sets
