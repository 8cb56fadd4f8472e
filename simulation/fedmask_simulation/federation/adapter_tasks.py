"""The deployed `AdapterTasks` over faces in memory, with reproducible noise."""

import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import override

import numpy as np

from fedmask.data.face_crops import FaceCrops
from fedmask.vision.labels import UNLABELED
from fedmask_client.config import SiteConfig
from fedmask_client.federation.adapter_tasks import AdapterTasks
from fedmask_client.privacy.group_source import GroupSource
from fedmask_client.privacy.sampling import UniformSampler
from fedmask_client.storage.ledger import LEDGER_FILE
from fedmask_client.storage.ledger_file import LedgerFile
from fedmask_client.storage.slots import Slot
from fedmask_client.storage.splits import DataSplit


class InMemoryGroupSource(GroupSource):
    """Constant groups. A training group whose faces are `UNLABELED` is an unlabeled track."""

    def __init__(self, training: FaceCrops, evaluation: FaceCrops) -> None:
        self._slots = []
        self._groups = {}
        for split, faces in ((DataSplit.TRAINING, training), (DataSplit.EVALUATION, evaluation)):
            for group in np.unique(faces.group):
                digest = f"{split}-{group}".encode()
                indices = np.flatnonzero(faces.group == group)
                labeled_count = int((faces.label[indices] != UNLABELED).sum())
                self._slots.append(Slot(digest, split, labeled_count > 0, labeled_count))
                self._groups[digest] = (faces, indices)

    @override
    def list_slots(self) -> list[Slot]:
        return sorted(self._slots, key=lambda slot: not slot.is_labeled)

    @override
    def load_groups(self, digests: Sequence[bytes]) -> FaceCrops:
        groups = [self._groups[digest] for digest in digests]
        return FaceCrops.concatenate(
            [(faces.crops[indices], faces.label[indices]) for faces, indices in groups]
        )

    @override
    def get_revision(self) -> None:
        return None

    @override
    def is_labeling(self) -> bool:
        return False


def create_simulated_adapter_tasks(
    config: SiteConfig,
    training: FaceCrops,
    evaluation: FaceCrops,
    *,
    sample_uniform: UniformSampler,
    ledger_path: Path | None = None,
) -> AdapterTasks:
    """Create one client's tasks, which must be kept for the whole run. They pad no reply time.

    Args:
        config: The site's settings.
        training: The labeled groups to train on, and the unlabeled tracks.
        evaluation: The labeled groups to evaluate on.
        sample_uniform: The source of the noise, such as a seeded generator's `random`.
        ledger_path: The ledger file; by default a temporary one that is deleted with the result.
    """
    if ledger_path:
        ledger = LedgerFile(ledger_path)
    else:
        directory = tempfile.mkdtemp(prefix="fedmask-ledger-")
        ledger = LedgerFile(Path(directory, LEDGER_FILE))
        weakref.finalize(ledger, shutil.rmtree, directory, ignore_errors=True)
    source = InMemoryGroupSource(training, evaluation)
    return AdapterTasks(config, source, ledger, sample_uniform=sample_uniform, pad_time=False)
