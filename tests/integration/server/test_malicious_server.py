"""A server that repeats offers, reuses signatures and shows each client another cohort."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fedmask.common.schema import to_json
from fedmask.crypto.key_agreement import derive_public_key
from fedmask.crypto.shamir import SHARE_BYTES, combine_shares
from fedmask.federation.messages import (
    Accepted,
    Cohort,
    Contribution,
    EncryptedShares,
    ProtocolMessage,
    RevealedShares,
    Survivors,
    SurvivorsSignature,
    Unmask,
)
from fedmask.federation.quantization import decode_mean_update
from fedmask.federation.secure_aggregation import (
    add_pairwise_masks,
    compute_commitment,
    compute_min_threshold,
    subtract_mask,
)
from fedmask.federation.share_records import split_chunks
from fedmask.federation.vectors import add_serialized
from fedmask_client.federation import aggregation
from tests.helpers.federation import (
    ATTEMPT_ID,
    MODEL_PAYLOAD,
    MODEL_STATE,
    create_masked_cohort,
    index_share_records,
    make_contribute,
    make_offer,
    make_zero_update,
)

NAMES = "01234567"
MIN_COHORT = 3
OFFER = make_offer()
OTHER_OFFER = make_offer(attempt_id="1" * 32)


@dataclass(frozen=True)
class View:
    """What one client is told. `members` and `survivors` have one character for each client."""

    members: str
    survivors: str
    extra_threshold: int = 0


@dataclass
class Attempt:
    """What the server has sent and received in one attempt, by client name."""

    keys: dict = field(default_factory=dict)
    cohorts: dict = field(default_factory=dict)
    senders: dict = field(default_factory=dict)
    vectors: dict = field(default_factory=dict)
    signatures: dict = field(default_factory=dict)
    revealed_shares: dict = field(default_factory=dict)


# Client 0 masks only with 1 and 2, which reveal its seed. Clients 3 to 7 reveal their mask keys.
ISOLATING_VIEWS = {
    "0": View("012", survivors="012"),
    "1": View("0134567", survivors="01345"),
    "2": View("0234567", survivors="02345"),
    **dict.fromkeys("34567", View("1234567", survivors="34567")),
}
HONEST_VIEWS = dict.fromkeys("0123", View("0123", survivors="012"))


class MaliciousServer:
    def __init__(self):
        _, self._clients = create_masked_cohort([100] * len(NAMES), min_cohort=MIN_COHORT)

    def run_attack(self, views, *, old_offer, filter_shares=False):
        """Run an attempt for `OFFER`, and return it.

        With `old_offer`, its signatures come from earlier attempts that were abandoned before
        `Unmask`. With `filter_shares`, a client gets shares only from those with the same cohort.
        """
        old_signatures = {}
        if old_offer:
            for survivors in {view.survivors for view in views.values()}:
                old_views = dict.fromkeys(survivors, View(survivors, survivors))
                old_signatures[survivors] = self._run_until_unmask(old_offer, old_views).signatures
        attempt = self._run_until_unmask(OFFER, views, filter_shares=filter_shares)
        for name in attempt.signatures:
            survivors = views[name].survivors
            fresh_signatures = {
                signer: signature
                for signer, signature in attempt.signatures.items()
                if views[signer].survivors == survivors
            }
            signatures = old_signatures.get(survivors, fresh_signatures)
            request = Unmask(attempt_id=ATTEMPT_ID, signatures=signatures)
            if reply := self._send_request(name, request, RevealedShares):
                shares = split_chunks(reply.header.shares, SHARE_BYTES)
                attempt.revealed_shares[name] = dict(
                    zip(attempt.senders[name], shares, strict=True)
                )
        return attempt

    def _run_until_unmask(self, offer, views, *, filter_shares=False):
        attempt = Attempt()
        attempt_id = offer.attempt_id
        for name in {name for view in views.values() for name in view.members}:
            attempt.keys[name] = self._send_request(name, offer, Accepted).header.keys

        shares = {}
        for name, view in views.items():
            attempt.cohorts[name] = Cohort(
                attempt_id=attempt_id,
                members=[attempt.keys[member] for member in view.members],
                threshold=compute_min_threshold(len(view.members), MIN_COHORT)
                + view.extra_threshold,
            )
            if reply := self._send_request(name, attempt.cohorts[name], EncryptedShares):
                shares[name] = index_share_records(attempt.cohorts[name], reply.header)

        for name in shares:
            routed_shares = {
                sender: shares[sender][name]
                for sender in views[name].members
                if name in shares.get(sender, {})
                and not (filter_shares and attempt.cohorts[sender] != attempt.cohorts[name])
            }
            request = make_contribute(routed_shares, attempt_id)
            if reply := self._send_request(name, request, Contribution, MODEL_PAYLOAD):
                attempt.senders[name] = list(routed_shares)
                attempt.vectors[name] = reply.payload

        for name in attempt.vectors:
            request = Survivors(attempt_id=attempt_id, client_names=list(views[name].survivors))
            if reply := self._send_request(name, request, SurvivorsSignature):
                attempt.signatures[name] = reply.header.signature
        return attempt

    def _send_request(self, name, header, reply_type, payload=b""):
        """Return the reply, or None if the client rejects the request."""
        requests = {name: ProtocolMessage(header, payload)}
        replies = list(self._clients.send_requests(requests, reply_type))
        return replies[0] if replies else None


def reconstruct_secrets(attempt, views):
    """Return the self-mask seeds and the mask private keys that the revealed shares determine."""
    shares = defaultdict(dict)
    for holder, shares_by_owner in attempt.revealed_shares.items():
        for owner, share in shares_by_owner.items():
            index = views[owner].members.index(holder) + 1
            shares[owner, owner in views[holder].survivors][index] = share
    seeds = {}
    mask_keys = {}
    for (owner, _), shares_by_index in shares.items():
        secret = combine_shares(shares_by_index)
        if compute_commitment(secret) == attempt.keys[owner].seed_commitment:
            seeds[owner] = secret
        elif derive_public_key(secret) == attempt.keys[owner].mask_public_key:
            mask_keys[owner] = secret
    return seeds, mask_keys


def unmask_single_deltas(attempt, views):
    """Return the delta of each client whose masks the server can all remove."""
    seeds, mask_keys = reconstruct_secrets(attempt, views)
    deltas = {}
    for name in seeds.keys() & attempt.vectors.keys():
        peers = set(attempt.senders[name]) - {name}
        if not peers <= mask_keys.keys():
            continue
        vector = make_zero_update()
        add_serialized(vector, attempt.vectors[name])
        subtract_mask(vector, seeds[name])
        transcript = aggregation.compute_transcript_digest(OFFER, attempt.cohorts[name])
        for peer in peers:
            add_pairwise_masks(vector, transcript, peer, mask_keys[peer], [attempt.keys[name]])
        client_count = len(views[name].members)
        deltas[name] = decode_mean_update(
            vector, MODEL_STATE, OFFER.task_config, client_count
        ).delta
    return deltas


@st.composite
def draw_views(draw):
    """Start from one honest view, and give some clients other members, thresholds or survivors."""

    def draw_subset(names):
        omitted = draw(st.sets(st.sampled_from(names), max_size=min(len(names) - MIN_COHORT, 2)))
        return "".join(name for name in names if name not in omitted)

    names = NAMES[: draw(st.integers(4, 6))]
    views = dict.fromkeys(names, View(names, draw_subset(names)))
    for _ in range(draw(st.integers(0, 2))):
        members = draw_subset(names)
        view = View(members, draw_subset(members), draw(st.integers(0, 1)))
        views |= dict.fromkeys(draw(st.sets(st.sampled_from(members), min_size=1)), view)
    return views


@settings(max_examples=30)
@given(
    views=draw_views(),
    old_offer=st.sampled_from([None, OFFER, OTHER_OFFER]),
    filter_shares=st.booleans(),
)
@example(views=ISOLATING_VIEWS, old_offer=OFFER, filter_shares=False)
@example(views=HONEST_VIEWS, old_offer=OFFER, filter_shares=False)
def test_no_single_delta_can_be_unmasked(views, old_offer, filter_shares):
    attempt = MaliciousServer().run_attack(views, old_offer=old_offer, filter_shares=filter_shares)

    assert not unmask_single_deltas(attempt, views)
    seeds, mask_keys = reconstruct_secrets(attempt, views)
    assert not seeds.keys() & mask_keys.keys()
    for name, senders in attempt.senders.items():
        assert all(attempt.cohorts[sender] == attempt.cohorts[name] for sender in senders)
    if old_offer:
        assert not attempt.revealed_shares


def test_consistent_views_reveal_the_secrets_of_the_sum():
    attempt = MaliciousServer().run_attack(HONEST_VIEWS, old_offer=None)
    seeds, mask_keys = reconstruct_secrets(attempt, HONEST_VIEWS)
    assert (sorted(seeds), sorted(mask_keys)) == (list("012"), ["3"])


def test_attack_succeeds_if_the_transcript_omits_the_cohort(monkeypatch):
    monkeypatch.setattr(aggregation, "compute_transcript_digest", lambda offer, _: to_json(offer))
    attempt = MaliciousServer().run_attack(ISOLATING_VIEWS, old_offer=OFFER)
    deltas = unmask_single_deltas(attempt, ISOLATING_VIEWS)
    np.testing.assert_allclose(deltas["0"]["w"], 1 / 16, atol=1e-4)
