"""The shares of one attempt at the server: routing them, checking them and combining them."""

from collections.abc import Mapping, Sequence, Set

import numpy as np

from fedmask.crypto.shamir import SHARE_BYTES, combine_shares
from fedmask.federation.secure_aggregation import compute_commitment
from fedmask.federation.share_records import SHARE_RECORD, split_chunks


class ShareTable:
    """The records that the members of a cohort send each other.

    Args:
        member_names: The cohort's clients, in the order that determines their share indices.
    """

    def __init__(self, member_names: Sequence[str]) -> None:
        self._indices = {name: index for index, name in enumerate(member_names)}
        member_count = len(member_names)
        self._records = np.zeros((member_count, member_count), SHARE_RECORD)  # [sender, recipient]
        self._has_sent = np.zeros(member_count, bool)

    def add_records(self, sender: str, records: bytes) -> bool:
        """Store the records of `sender`, and return whether it has exactly one for each member."""
        if len(records) != len(self._indices) * SHARE_RECORD.itemsize:
            return False
        self._records[self._indices[sender]] = np.frombuffer(records, SHARE_RECORD)
        self._has_sent[self._indices[sender]] = True
        return True

    def list_senders(self) -> list[str]:
        """Return the members whose records are stored, in the cohort's order."""
        return [name for name, index in self._indices.items() if self._has_sent[index]]

    def get_records(self, recipient: str) -> bytes:
        """Return the record that each sender has for `recipient`."""
        return self._records[self._has_sent, self._indices[recipient]].tobytes()

    def select_complete_shares(self, revealed_shares: Mapping[str, bytes]) -> dict[str, bytes]:
        """Return the entries, by holder, that have exactly one share for each sender."""
        size_bytes = int(self._has_sent.sum()) * SHARE_BYTES
        return {
            holder: shares
            for holder, shares in revealed_shares.items()
            if len(shares) == size_bytes
        }

    def select_committed_shares(
        self, complete_shares: Mapping[str, bytes], survivors: Set[str]
    ) -> dict[str, bytes]:
        """Return the entries whose holder revealed the shares that it had received.

        Args:
            complete_shares: By holder, one share for each sender.
            survivors: The senders whose seed share is expected, and not their key share.
        """
        is_survivor = np.array([name in survivors for name in self.list_senders()])
        valid_shares = {}
        for holder, shares in complete_shares.items():
            records = self._records[self._has_sent, self._indices[holder]]
            expected = np.where(
                is_survivor, records["seed_share_commitment"], records["key_share_commitment"]
            )
            actual = b"".join(map(compute_commitment, split_chunks(shares, SHARE_BYTES)))
            if actual == expected.tobytes():
                valid_shares[holder] = shares
        return valid_shares

    def reconstruct_secrets(
        self, valid_shares: Mapping[str, bytes], threshold: int
    ) -> dict[str, bytes]:
        """Return each survivor's self-mask seed and each dropout's mask private key, by name."""
        holders = list(valid_shares)[:threshold]
        shares_by_index = {self._indices[holder] + 1: valid_shares[holder] for holder in holders}
        secrets = {}
        for sender_index, sender in enumerate(self.list_senders()):
            chunk = slice(sender_index * SHARE_BYTES, (sender_index + 1) * SHARE_BYTES)
            secrets[sender] = combine_shares(
                {index: shares[chunk] for index, shares in shares_by_index.items()}
            )
        return secrets
