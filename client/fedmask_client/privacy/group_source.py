"""Where generations get their groups from."""

from collections.abc import Sequence
from typing import Protocol, override

from fedmask.data.face_crops import FaceCrops
from fedmask_client.storage.directory import SiteDirectory
from fedmask_client.storage.slots import Slot, SlotRepository


class GroupSource(Protocol):
    """A client's tracks and images, each of which has a digest."""

    def list_slots(self) -> list[Slot]:
        """Return all slots, those that a generation should take first at the start."""

    def load_groups(self, digests: Sequence[bytes]) -> FaceCrops:
        """Load the usable groups. `group` indexes `digests`, and `label` may be `UNLABELED`."""

    def get_revision(self) -> object:
        """Return a value that differs after a group has been relabeled or erased."""

    def is_labeling(self) -> bool:
        """Return whether labels are still arriving."""


class SiteGroupSource(GroupSource):
    """The groups in a site's encrypted store."""

    def __init__(self, directory: SiteDirectory) -> None:
        self._slots = SlotRepository(directory.database)
        self._store = directory.open_crop_store()
        self._revisions = directory.revisions

    @override
    def list_slots(self) -> list[Slot]:
        return self._slots.list_slots()

    @override
    def load_groups(self, digests: Sequence[bytes]) -> FaceCrops:
        return self._store.load_groups(digests)

    @override
    def get_revision(self) -> object:
        # Marking a pending track as "not a face" changes no label.
        return self._revisions.get_revision(), self._slots.count_reviewed_groups()

    @override
    def is_labeling(self) -> bool:
        return self._revisions.is_labeling()
