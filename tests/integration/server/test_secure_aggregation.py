from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedmask.crypto.identity import sign_message
from fedmask.crypto.key_agreement import derive_public_key
from fedmask.crypto.shamir import SHARE_BYTES
from fedmask.federation.errors import RejectionCode
from fedmask.federation.messages import (
    Accepted,
    Cohort,
    Contribution,
    EncryptedShares,
    ProtocolMessage,
    Rejected,
    RevealedShares,
    Survivors,
    SurvivorsSignature,
    Unmask,
)
from fedmask.federation.quantization import compute_max_level, decode_mean_update
from fedmask.federation.secure_aggregation import build_keys_statement
from fedmask.federation.weighting import compute_client_weight
from fedmask_server.federation.aggregation import (
    AggregationRequest,
    AttemptFailedError,
    SecureAggregator,
)
from fedmask_server.federation.client_manager import DropoutReason
from tests.helpers.federation import (
    ATTEMPT_ID,
    MODEL_PAYLOAD,
    MODEL_STATE,
    create_masked_cohort,
    index_share_records,
    make_contribute,
    make_offer,
    make_train_config,
    make_zero_update,
)

STAGES_UNTIL_CONTRIBUTION = ["offer", "cohort", "contribute"]
STAGES = [*STAGES_UNTIL_CONTRIBUTION, "survivors", "unmask"]


@settings(max_examples=30)
@given(
    face_counts=st.lists(st.integers(1, 100), min_size=3, max_size=7),
    dropout_stages=st.dictionaries(st.sampled_from("012"), st.sampled_from(STAGES), max_size=2),
)
def test_dropouts_give_the_mean_of_the_rest_or_fail_the_attempt(face_counts, dropout_stages):
    grid, clients = create_masked_cohort(face_counts, dropout_stages)
    aggregator = SecureAggregator(min_clients=2)
    request = AggregationRequest(make_offer(), MODEL_PAYLOAD, make_zero_update())
    members = [name for name in grid.clients if dropout_stages.get(name) != "offer"]
    threshold = max(2, 2 * len(members) // 3 + 1)
    if len(grid.clients) - len(dropout_stages) < threshold:
        with pytest.raises(AttemptFailedError):
            aggregator.aggregate(clients, request)
        assert {dropout.reason for dropout in clients.dropouts.values()} == {DropoutReason.NO_REPLY}
        return

    result = aggregator.aggregate(clients, request)

    assert result.participants == [
        name for name in grid.clients if dropout_stages.get(name) not in STAGES_UNTIL_CONTRIBUTION
    ]
    indices = np.array(result.participants, int)
    weights = [compute_client_weight(face_counts[index], 100) for index in indices]
    mean, _ = decode_mean_update(result.total, MODEL_STATE, make_train_config(), result.cohort_size)
    step = len(weights) / compute_max_level(16, result.cohort_size) / sum(weights)
    expected = np.average((indices + 1) / 16, weights=weights)
    np.testing.assert_allclose(mean["w"], expected, atol=step)


def aggregate_with_altered_reply(grid, clients, name, alter):
    """Run an attempt in which client `name` passes each of its stage results through `alter`."""
    client = grid.clients[name]
    aggregator = SimpleNamespace(
        mode=client.aggregator.mode,
        accept_offer=lambda offer: alter(client.aggregator.accept_offer(offer)),
        handle_stage=lambda *arguments: alter(client.aggregator.handle_stage(*arguments)),
    )
    grid.clients[name] = replace(client, aggregator=aggregator)
    request = AggregationRequest(make_offer(), MODEL_PAYLOAD, make_zero_update())
    return SecureAggregator().aggregate(clients, request)


@pytest.mark.parametrize(
    ("reply_type", "field", "alter_bytes"),
    [
        (RevealedShares, "shares", lambda shares: shares[:-SHARE_BYTES] + bytes(SHARE_BYTES)),
        (RevealedShares, "shares", lambda shares: shares[:-1]),
        (RevealedShares, "shares", lambda shares: shares + shares[:SHARE_BYTES]),
        (EncryptedShares, "share_records", lambda records: records[:-1]),
        (EncryptedShares, "share_records", lambda records: records * 2),
    ],
    ids=["wrong-share", "short-share", "extra-share", "short-record", "extra-records"],
)
def test_client_with_invalid_shares_is_named_and_the_sum_is_correct(reply_type, field, alter_bytes):
    def alter_share(result):
        header = result.reply.header
        if isinstance(header, reply_type):
            header = replace(header, **{field: alter_bytes(getattr(header, field))})
            return result._replace(reply=ProtocolMessage(header))
        return result

    grid, clients = create_masked_cohort([100] * 4)
    result = aggregate_with_altered_reply(grid, clients, "0", alter_share)
    mean, _ = decode_mean_update(result.total, MODEL_STATE, make_train_config(), result.cohort_size)
    has_contributed = reply_type is RevealedShares
    np.testing.assert_allclose(mean["w"], (2.5 if has_contributed else 3) / 16, atol=1e-3)
    assert list(clients.dropouts) == ["0"]
    assert clients.dropouts["0"].reason is DropoutReason.INVALID_SHARES


def test_wrong_share_is_attributed_to_its_holder_while_another_client_has_dropped_out():
    def alter_key_share(result):
        header = result.reply.header
        if isinstance(header, RevealedShares):
            shares = header.shares[:-SHARE_BYTES] + bytes(SHARE_BYTES)
            return result._replace(reply=ProtocolMessage(RevealedShares(shares=shares)))
        return result

    grid, clients = create_masked_cohort([100] * 7, {"6": "contribute"})
    result = aggregate_with_altered_reply(grid, clients, "1", alter_key_share)
    mean, _ = decode_mean_update(result.total, MODEL_STATE, make_train_config(), result.cohort_size)
    np.testing.assert_allclose(mean["w"], 3.5 / 16, atol=1e-3)
    assert {name: dropout.reason for name, dropout in clients.dropouts.items()} == {
        "1": DropoutReason.INVALID_SHARES,
        "6": DropoutReason.NO_REPLY,
    }


def test_client_with_an_invalid_signature_of_the_survivors_is_named():
    def replace_signature(result):
        if isinstance(result.reply.header, SurvivorsSignature):
            return result._replace(reply=ProtocolMessage(SurvivorsSignature(signature=b"")))
        return result

    grid, clients = create_masked_cohort([100] * 3)
    with pytest.raises(AttemptFailedError, match="0: sent an invalid signature"):
        aggregate_with_altered_reply(grid, clients, "0", replace_signature)


def test_client_that_shares_another_seed_than_it_committed_to_is_named():
    def replace_seed(result):
        if isinstance(result.reply.header, Accepted):
            return result._replace(session=replace(result.session, self_mask_seed=bytes(32)))
        return result

    grid, clients = create_masked_cohort([100] * 4)
    # The faulty client does not check its own keys.
    object.__setattr__(grid.clients["1"].aggregator, "_check_cohort", lambda *_: None)
    with pytest.raises(AttemptFailedError, match="1 sent shares that do not match its round keys"):
        aggregate_with_altered_reply(grid, clients, "1", replace_seed)


@pytest.mark.parametrize(
    "changes",
    [{"channel_public_key": bytes(32)}, {"seed_commitment": bytes(2**20)}],
    ids=["low-order-key", "oversized-commitment"],
)
def test_client_with_degenerate_round_keys_is_excluded(changes):
    grid, clients = create_masked_cohort([100] * 4)
    identity_key = grid.clients["3"].aggregator.identity_key

    def replace_key(result):
        keys = replace(result.reply.header.keys, **changes)
        signature = sign_message(identity_key, build_keys_statement(make_offer(), keys))
        accepted = Accepted(keys=replace(keys, signature=signature))
        return result._replace(reply=ProtocolMessage(accepted))

    assert aggregate_with_altered_reply(grid, clients, "3", replace_key).participants == list("012")
    assert clients.dropouts["3"].code is RejectionCode.DEGENERATE_KEY


class ScriptedServer:
    """Sends each stage to the clients "0" to "3" on request, so a test can break the protocol."""

    def __init__(self):
        self.grid, self.clients = create_masked_cohort([50] * 4)
        acceptances = self.send_request("0123", make_offer(), Accepted)
        self.round_keys = [accepted.keys for accepted in acceptances.values()]
        self.cohort = Cohort(attempt_id=ATTEMPT_ID, members=self.round_keys, threshold=3)

    def send_request(self, names, header, reply_type, payload=b""):
        replies = self.clients.broadcast_request(
            names, ProtocolMessage(header, payload), reply_type
        )
        assert list(replies) == list(names), self.clients.dropouts
        return replies

    def get_rejection_code(self, header, payload=b""):
        """Send a request that client "0" must reject."""
        return self.send_request("0", header, Rejected, payload)["0"].code

    def exchange_shares(self):
        """Run the cohort stage, and return the `Contribute` for each client."""
        replies = self.send_request("0123", self.cohort, EncryptedShares)
        records = {name: index_share_records(self.cohort, reply) for name, reply in replies.items()}
        return {
            recipient: make_contribute({sender: records[sender][recipient] for sender in records})
            for recipient in records
        }

    def prepare_unmask(self, survivors_by_client):
        """Run all stages until `Unmask`, in which each client may get a different survivor list."""
        for name, header in self.exchange_shares().items():
            self.send_request(name, header, Contribution, MODEL_PAYLOAD)
        signatures = {}
        for name, survivors in survivors_by_client.items():
            header = Survivors(attempt_id=ATTEMPT_ID, client_names=list(survivors))
            signatures[name] = self.send_request(name, header, SurvivorsSignature)[name].signature
        return Unmask(attempt_id=ATTEMPT_ID, signatures=signatures)


@pytest.fixture
def server():
    return ScriptedServer()


def test_low_threshold_is_rejected(server):
    cohort = replace(server.cohort, threshold=2)
    assert server.get_rejection_code(cohort) is RejectionCode.INVALID_THRESHOLD


def test_replaced_round_key_is_rejected(server):
    members = list(server.round_keys)
    members[1] = replace(members[1], mask_public_key=derive_public_key(bytes(32)))
    cohort = replace(server.cohort, members=members)
    assert server.get_rejection_code(cohort) is RejectionCode.INVALID_KEY_SIGNATURE


def test_peer_that_accepted_another_task_is_rejected(server):
    other_keys = server.send_request("3", make_offer(epochs=0), Accepted)["3"].keys
    cohort = replace(server.cohort, members=[*server.round_keys[:3], other_keys])
    assert server.get_rejection_code(cohort) is RejectionCode.INVALID_KEY_SIGNATURE


def test_model_other_than_the_offered_one_is_rejected(server):
    code = server.get_rejection_code(server.exchange_shares()["0"], MODEL_PAYLOAD + b" ")
    assert code is RejectionCode.MODEL_DIGEST_MISMATCH


def test_each_stage_is_answered_once(server):
    header = server.exchange_shares()["0"]
    server.send_request("0", header, Contribution, MODEL_PAYLOAD)
    assert server.get_rejection_code(header, MODEL_PAYLOAD) is RejectionCode.UNEXPECTED_MESSAGE
    server.send_request("0", make_offer(), Accepted)
    assert server.get_rejection_code(server.cohort) is RejectionCode.OWN_KEYS_MISSING


def test_no_shares_are_revealed_if_survivor_lists_differ(server):
    unmask = server.prepare_unmask({"0": "012", "1": "012", "2": "0123"})
    assert server.get_rejection_code(unmask) is RejectionCode.SURVIVORS_MISMATCH


def test_second_secret_of_a_peer_cannot_be_requested(server):
    unmask = server.prepare_unmask(dict.fromkeys("012", "0123"))
    server.send_request("0", unmask, RevealedShares)
    survivors = Survivors(attempt_id=ATTEMPT_ID, client_names=list("012"))
    assert server.get_rejection_code(survivors) is RejectionCode.UNEXPECTED_MESSAGE


def test_restarted_client_has_lost_its_secrets(server):
    unmask = server.prepare_unmask(dict.fromkeys("012", "0123"))
    server.grid.restart_clients()
    assert server.get_rejection_code(unmask) is RejectionCode.UNEXPECTED_MESSAGE
    new_keys = server.send_request("0", make_offer(), Accepted)["0"].keys
    assert new_keys.mask_public_key != server.round_keys[0].mask_public_key
    assert server.get_rejection_code(server.cohort) is RejectionCode.OWN_KEYS_MISSING
