"""Spending the budget in generations.

A generation is a fixed set of slots. Its training and evaluation splits each spend the budget once.
A group's content serves one split of one generation, so all of these compose in parallel.

The guarantee compares a site with the same site in which one slot contributes nothing. Every
decision here reads only slots, settings and earlier charges, and so is the same for both.
"""

import math
from typing import NamedTuple

from fedmask.federation.adapter import MAX_TRAINING_GROUPS
from fedmask.federation.errors import RejectionCode, RequestRejectedError
from fedmask.federation.evaluation import MAX_EVALUATION_GROUPS
from fedmask_client.config import PrivacyConfig, SiteConfig
from fedmask_client.privacy.accountant import calibrate_noise_multiplier, compute_epsilon
from fedmask_client.privacy.group_source import GroupSource
from fedmask_client.storage.ledger_file import LedgerEntry, LedgerFile, PrivacyCharge, generate_id
from fedmask_client.storage.slots import Slot
from fedmask_client.storage.splits import DataSplit

EVALUATIONS_PER_GENERATION = 5
"""The number of evaluations to which the noise is calibrated, unless `score_noise` is set."""

MIN_UNLABELED_GENERATION_SIZE = 200
"""The number of tracks in a generation without labels at least."""

_MAX_GROUPS = {DataSplit.TRAINING: MAX_TRAINING_GROUPS, DataSplit.EVALUATION: MAX_EVALUATION_GROUPS}


class Allowance(NamedTuple):
    """A committed charge, which permits one release about the groups `digests`."""

    entry: LedgerEntry
    digests: list[bytes]


def get_score_noise_multiplier(privacy: PrivacyConfig) -> float:
    """Return the noise multiplier of evaluations."""
    return privacy.score_noise_multiplier or calibrate_noise_multiplier(
        epsilon=privacy.budget, delta=privacy.delta, sample_rate=1, steps=EVALUATIONS_PER_GENERATION
    )


class PrivacyBudget:
    """Seals generations from the slots of `source`, and charges them.

    Its methods raise `RequestRejectedError` if the site has no generation for the task.
    """

    def __init__(self, config: SiteConfig, ledger: LedgerFile, source: GroupSource) -> None:
        self._config = config
        self._privacy = config.privacy
        self._ledger = ledger
        self._source = source

    def check_training(self) -> None:
        """Check that a step can be charged. This seals nothing, because no cohort may form."""
        with self._ledger.open_transaction():
            self._plan_training()

    def check_evaluation(self) -> None:
        """Check that the site has a generation to evaluate on."""
        with self._ledger.open_transaction():
            self._plan_evaluation()

    def charge_training(self) -> Allowance:
        """Charge one step to the current generation, or to a new one if that has retired."""
        with self._ledger.open_transaction():
            entry, new_slots = self._plan_training()
            self._ledger.add_slots(entry.generation, new_slots)
            return self._add_entry(entry)

    def charge_evaluation(self) -> Allowance | None:
        """Charge one evaluation to the current generation; None if it can afford no more."""
        with self._ledger.open_transaction():
            entry = self._plan_evaluation()
            return self._add_entry(entry) if entry else None

    def _plan_training(self) -> tuple[LedgerEntry, list[Slot]]:
        """Return the next step's entry, and the slots of its generation if that is a new one."""
        generation = self._ledger.get_current_generation()
        if generation:
            slot_count = len(self._list_digests(generation, DataSplit.TRAINING))
            if entry := self._create_training_entry(generation, slot_count):
                return entry, []

        if self._source.is_labeling():
            raise RequestRejectedError(
                RejectionCode.LABELING_IN_PROGRESS,
                "labels are being added; the site trains after that",
            )
        slots = self._select_new_slots()
        slot_count = sum(slot.split is DataSplit.TRAINING for slot in slots)
        if not slots:
            shortage = f"fewer than {self._config.min_labels} new labeled faces to train on"
            if not generation:
                raise RequestRejectedError(RejectionCode.TOO_FEW_LABELS, shortage)
            raise RequestRejectedError(
                RejectionCode.PRIVACY_BUDGET_EXHAUSTED,
                f"the privacy budget is spent, and there are {shortage}",
            )
        if entry := self._create_training_entry(generate_id(), slot_count):
            return entry, slots
        raise RequestRejectedError(
            RejectionCode.PRIVACY_BUDGET_EXHAUSTED,
            f"one step at privacy.noise={self._privacy.noise_multiplier} exceeds the budget",
            "raise or remove that setting at the site",
        )

    def _plan_evaluation(self) -> LedgerEntry | None:
        generation = self._ledger.get_current_generation()
        if not generation:
            raise RequestRejectedError(
                RejectionCode.TOO_FEW_LABELS, "this site has not trained yet"
            )
        charge = PrivacyCharge(get_score_noise_multiplier(self._privacy), sample_rate=1, steps=1)
        return self._create_entry(generation, DataSplit.EVALUATION, charge)

    def _select_new_slots(self) -> list[Slot]:
        """Return the next generation's slots, or none if they are too few to outweigh the noise."""
        new_slots = self._ledger.select_new_slots(self._source.list_slots())
        labeled = [slot for slot in new_slots if slot.is_labeled]
        unlabeled = [slot for slot in new_slots if not slot.is_labeled]
        labeled_training = [slot for slot in labeled if slot.split is DataSplit.TRAINING]
        if not self._config.self_training:
            # Review selects hard cases, which as many pseudo-labeled tracks offset.
            unlabeled = unlabeled[: len(labeled_training)]
        if sum(slot.labeled_face_count for slot in labeled_training) >= self._config.min_labels:
            new_slots = labeled + unlabeled
        elif self._config.self_training and len(unlabeled) >= MIN_UNLABELED_GENERATION_SIZE:
            new_slots = unlabeled
        else:
            return []
        selected = []
        for split, max_groups in _MAX_GROUPS.items():
            selected += [slot for slot in new_slots if slot.split is split][:max_groups]
        return selected

    def _create_training_entry(self, generation: str, slot_count: int) -> LedgerEntry | None:
        privacy = self._privacy
        sample_rate = 1.0
        if privacy.batch_size and privacy.batch_size < slot_count:
            # The server can infer the rate, so it is a power of 2 that hides the exact count.
            sample_rate = 2.0 ** round(math.log2(privacy.batch_size / slot_count))
        noise_multiplier = privacy.noise_multiplier or calibrate_noise_multiplier(
            epsilon=privacy.budget,
            delta=privacy.delta,
            sample_rate=sample_rate,
            steps=privacy.steps,
        )
        charge = PrivacyCharge(noise_multiplier, sample_rate, steps=1)
        return self._create_entry(generation, DataSplit.TRAINING, charge)

    def _create_entry(
        self, generation: str, split: DataSplit, charge: PrivacyCharge
    ) -> LedgerEntry | None:
        """Return the entry for `charge`, or None if the total would exceed the budget."""
        budget = self._privacy.budget
        charges = [*self._ledger.list_charges(generation, split), charge]
        epsilon = compute_epsilon(charges, delta=self._privacy.delta)
        if epsilon > budget:
            return None
        return LedgerEntry(
            generation=generation, split=split, charge=charge, epsilon=epsilon, budget=budget
        )

    def _add_entry(self, entry: LedgerEntry) -> Allowance:
        self._ledger.add_entry(entry)
        return Allowance(entry, self._list_digests(entry.generation, entry.split))

    def _list_digests(self, generation: str, split: DataSplit) -> list[bytes]:
        # A generation that was imported from an older ledger may exceed the limit.
        return self._ledger.list_digests(generation, split)[: _MAX_GROUPS[split]]
