"""The bytes that version 2 peers must agree on.

If one of these tests fails, deployed sites can no longer take part: raise `PROTOCOL_VERSION`.
"""

from dataclasses import replace
from datetime import date

import numpy as np
import pytest

from fedmask.common.hashing import compute_sha256
from fedmask.common.schema import to_json
from fedmask.crypto.encryption import decrypt
from fedmask.crypto.key_agreement import KeyAgreement, derive_public_key
from fedmask.crypto.shamir import combine_shares
from fedmask.federation import messages
from fedmask.federation.adapter import GradientSum
from fedmask.federation.enrollment import build_enrollment_statement
from fedmask.federation.errors import RejectionCode
from fedmask.federation.evaluation import EvaluationTable
from fedmask.federation.privacy_mode import PrivacyMode
from fedmask.federation.quantization import encode_update
from fedmask.federation.secure_aggregation import (
    add_pairwise_masks,
    build_channel_label,
    build_keys_statement,
    build_mask_label,
    build_survivors_statement,
    compute_commitment,
    compute_transcript_digest,
)
from fedmask.federation.share_records import SharePair, encrypt_share_pair
from fedmask.federation.vectors import serialize_vector
from fedmask.federation.version import PROTOCOL_VERSION
from fedmask.models.config import SrnetConfig
from fedmask.training.config import AugmentationConfig

MODEL = SrnetConfig(kind="srnet", size=16, width=4, kernels=[3] * 16)
DEFAULT_TRAIN_CONFIG = messages.TrainConfig(
    epochs=2,
    batch_size=8,
    learning_rate=0.0005,
    weight_decay=0.05,
    augment=AugmentationConfig(zoom=(0.85, 1.3), shift=0.1, rotation=25, mosaic=0, camera=0.8),
    keep_optimizer_state=False,
    max_examples=100,
    clipping_range=1,
    bits=16,
    max_rounds_per_label_set=None,
)
FULL_TRAIN_CONFIG = replace(
    DEFAULT_TRAIN_CONFIG,
    optimizer="muon",
    proximal_mu=0.01,
    freeze_statistics=True,
    keep_optimizer_state=True,
    bits=32,
    max_rounds_per_label_set=5,
)
ATTEMPT_ID = "0123456789abcdef" * 2
OFFER = messages.Offer(
    attempt_id=ATTEMPT_ID,
    round_number=7,
    aggregation_mode=messages.AggregationMode.MASKED,
    privacy_mode=PrivacyMode.FULL_MODEL,
    model=MODEL,
    model_sha256="ab" * 32,
    task_config=messages.EvaluateConfig(),
)
ROUND_KEYS = messages.RoundKeys(
    client_name="a",
    identity_public_key=b"i",
    mask_public_key=b"m",
    channel_public_key=b"c",
    seed_commitment=b"h",
    signature=b"s",
)
COHORT = messages.Cohort(attempt_id=ATTEMPT_ID, members=[ROUND_KEYS], threshold=3)
FINGERPRINT = "-".join(["01ab"] * 8)
TRANSCRIPT = "ef"
PRIVATE_KEY = bytes(range(32))
PEER_PUBLIC_KEY = derive_public_key(bytes(range(32, 64)))

MODEL_JSON = (
    '{"kind":"srnet","size":16,"width":4,"kernels":[3,3,3,3,3,3,3,3,3,3,3,3,3,3,3,3],'
    '"bottleneck":false}'
)
ATTEMPT_JSON = f'"attempt_id":"{ATTEMPT_ID}"'
OFFER_JSON_PREFIX = (
    f'{{"kind":"offer",{ATTEMPT_JSON},"round_number":7,"aggregation_mode":"masked",'
    f'"privacy_mode":"full_model","model":{MODEL_JSON},"model_sha256":"{"ab" * 32}","task_config":'
)
OFFER_JSON = OFFER_JSON_PREFIX + '{"kind":"evaluate"}}'
TRAIN_JSON_PREFIX = (
    '{"epochs":2,"batch_size":8,"lr":0.0005,"weight_decay":0.05,'
    '"augment":{"zoom":[0.85,1.3],"shift":0.1,"rotation":25.0,"mosaic":0.0,"camera":0.8,'
    '"mixup":0.0,"distort":0.0},'
)
COHORT_JSON = (
    f'{{"kind":"cohort",{ATTEMPT_JSON},"members":[{{"client_name":"a","identity_public_key":"aQ==",'
    '"mask_public_key":"bQ==","channel_public_key":"Yw==","seed_commitment":"aA==",'
    '"signature":"cw=="}],"threshold":3}'
)


def quote_json(text):
    return '"' + text.replace('"', r"\"") + '"'


def test_protocol_version():
    assert PROTOCOL_VERSION == 2


@pytest.mark.parametrize(
    ("task_config", "expected"),
    [
        (
            DEFAULT_TRAIN_CONFIG,
            TRAIN_JSON_PREFIX + '"optimizer":"adam","kind":"train","proximal_mu":0.0,'
            '"freeze_statistics":false,"keep_optimizer_state":false,"max_examples":100,'
            '"clipping_range":1.0,"bits":16,"max_rounds_per_label_set":null}',
        ),
        (
            FULL_TRAIN_CONFIG,
            TRAIN_JSON_PREFIX + '"optimizer":"muon","kind":"train","proximal_mu":0.01,'
            '"freeze_statistics":true,"keep_optimizer_state":true,"max_examples":100,'
            '"clipping_range":1.0,"bits":32,"max_rounds_per_label_set":5}',
        ),
        (messages.GradientConfig(), '{"kind":"gradient"}'),
        (messages.EvaluateConfig(), '{"kind":"evaluate"}'),
    ],
    ids=["train-defaults", "train", "gradient", "evaluate"],
)
def test_signed_offer_json(task_config, expected):
    expected_json = OFFER_JSON_PREFIX + expected + "}"
    assert to_json(replace(OFFER, task_config=task_config)) == expected_json
    # A client signs the offer as it serializes it again after parsing.
    assert to_json(messages.parse_header(f'{{"header":{expected_json}}}')) == expected_json


def test_enrollment_statement():
    assert build_enrollment_statement("t", b"\1") == b'["fedmask v2 enrollment", "t", "01"]'


def test_keys_statement():
    expected = rf'["fedmask v2 keys", {quote_json(OFFER_JSON)}, "T\u00fcr 1", ["6d", "63", "68"]]'
    keys = replace(ROUND_KEYS, client_name="Tür 1")
    assert build_keys_statement(OFFER, keys) == expected.encode()


def test_transcript_digest():
    transcript = f'["fedmask v2 transcript", {quote_json(OFFER_JSON)}, {quote_json(COHORT_JSON)}]'
    assert compute_transcript_digest(OFFER, COHORT) == compute_sha256(transcript.encode())


def test_commitment():
    assert compute_commitment(b"\1").hex() == compute_sha256(b"fedmask v2 commitment \1")


def test_share_field():
    # The line through (1, 0) and (2, 298) is -298 at 0, which is 2^256 - 1 modulo 2^256 + 297.
    assert combine_shares({1: bytes(33), 2: (298).to_bytes(33)}) == b"\xff" * 32


def test_share_record():
    pair = SharePair(b"k" * 33, b"s" * 33)
    record = encrypt_share_pair(PRIVATE_KEY, pair)
    assert decrypt(PRIVATE_KEY, record[:94]) == b"k" * 33 + b"s" * 33
    assert record[94:] == compute_commitment(b"k" * 33) + compute_commitment(b"s" * 33)


def test_survivors_statement():
    expected = b'["fedmask v2 survivors", "ef", ["a", "b"]]'
    assert build_survivors_statement(TRANSCRIPT, ["a", "b"]) == expected


def test_mask_label():
    expected = b'["fedmask v2 mask", "ef", ["a", "b"]]'
    assert build_mask_label(TRANSCRIPT, "a", "b") == expected
    assert build_mask_label(TRANSCRIPT, "b", "a") == expected


def test_channel_key():
    label = build_channel_label(TRANSCRIPT, "b", "a")
    assert label == b'["fedmask v2 channel", "ef", "b", "a"]'
    key = KeyAgreement(PRIVATE_KEY).derive_key(PEER_PUBLIC_KEY, label)
    assert key.hex() == "71a45463b5c14438f35f537765b7cff105fcb2e4be0d00602fe18d630669a27e"


def test_pairwise_mask():
    vector = [np.zeros(4, "<u2"), np.zeros(1, "<u8")]
    peer = replace(ROUND_KEYS, client_name="b", mask_public_key=PEER_PUBLIC_KEY)
    add_pairwise_masks(vector, TRANSCRIPT, "a", PRIVATE_KEY, [peer])
    assert serialize_vector(vector).hex() == "d33888e82c58f95a8ba60e8926526472"


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (GradientSum(np.array([-1, 0.5]), 2, 3), [-1024, 512, 2048, 3072]),
        (EvaluationTable(1, 2, 3, -4, 5), [1024, 2048, 3072, -4096, 5120]),
    ],
    ids=["gradient", "evaluation"],
)
def test_encoded_statistics(result, expected):
    assert serialize_vector(result.encode()) == np.array(expected, "<i8").tobytes()


@pytest.mark.parametrize(
    ("config", "digest_prefix"),
    [(DEFAULT_TRAIN_CONFIG, "64f050c479a27711"), (FULL_TRAIN_CONFIG, "8cb83296852b488f")],
    ids=["16-bit", "32-bit"],
)
def test_encoded_update(config, digest_prefix):
    delta = {
        "w": np.linspace(-2, 2, 1001, dtype=np.float32),
        "n.running_var": np.array([0.3, 4000], np.float32),
    }
    vector = encode_update(delta, 0.96, config, 3, np.random.default_rng(0))
    assert compute_sha256(serialize_vector(vector)).startswith(digest_prefix)


def test_8_bit_update():
    ranges = messages.KernelRanges(inner=0.5, other=2)
    config = replace(DEFAULT_TRAIN_CONFIG, bits=8, kernel_ranges=ranges)
    assert '"bits":8,"kernel_ranges":{"inner":0.5,"other":2.0},' in to_json(config)
    delta = {"a": np.ones(1), "b": np.full((1, 1, 1, 1), -2.0), "c": np.ones((1, 4, 2, 1))}
    vector = encode_update(delta, 1, config, 3, np.random.default_rng(0))
    assert serialize_vector(vector).hex() == "2a" * 8 + "d6" + "aa2a" + "0000000100000000"


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (messages.Accepted(), '{"kind":"accepted","keys":null}'),
        (COHORT, COHORT_JSON),
        (messages.EncryptedShares(share_records=b"r"), '{"kind":"sealed","share_records":"cg=="}'),
        (
            messages.Contribute(attempt_id=ATTEMPT_ID, senders=("a",), share_records=b"r"),
            f'{{"kind":"contribute",{ATTEMPT_JSON},"client_count":1,"senders":["a"],'
            '"share_records":"cg=="}',
        ),
        (messages.Contribution(), '{"kind":"words"}'),
        (
            messages.Survivors(attempt_id=ATTEMPT_ID, client_names=["a"]),
            f'{{"kind":"survivors",{ATTEMPT_JSON},"client_names":["a"]}}',
        ),
        (messages.SurvivorsSignature(signature=b"s"), '{"kind":"signed","signature":"cw=="}'),
        (
            messages.Unmask(attempt_id=ATTEMPT_ID, signatures={"a": b"s"}),
            f'{{"kind":"unmask",{ATTEMPT_JSON},"signatures":{{"a":"cw=="}}}}',
        ),
        (messages.RevealedShares(shares=b"s"), '{"kind":"shares","shares":"cw=="}'),
        (
            messages.Publish(version=1, model=MODEL),
            f'{{"kind":"publish","version":1,"model":{MODEL_JSON},"checkpoint":null}}',
        ),
        (
            messages.SyncHistory(missing_digests=("ab",)),
            '{"kind":"sync_history","checkpoint":null,"missing_digests":["ab"]}',
        ),
        (messages.StoredHistory(), '{"kind":"history","checkpoint":null}'),
        (messages.Received(software_version="1.0"), '{"kind":"received","software_version":"1.0"}'),
        (messages.FleetQuery(), '{"kind":"fleet_query"}'),
        (
            messages.FleetMembership(fingerprints=[FINGERPRINT], days=[date(2027, 1, 2)]),
            f'{{"kind":"fleet_membership","fingerprints":["{FINGERPRINT}"],"days":["2027-01-02"]}}',
        ),
        (
            messages.FleetOffer(attempt_id=ATTEMPT_ID, days=[date(2027, 1, 2)]),
            f'{{"kind":"fleet_offer",{ATTEMPT_JSON},"days":["2027-01-02"]}}',
        ),
        (
            messages.Rejected(reason="no", code=RejectionCode.NO_NEW_LABELS),
            '{"kind":"refused","reason":"no","code":"no_new_labels"}',
        ),
    ],
    ids=lambda value: getattr(value, "kind", "json"),
)
def test_header_json(header, expected):
    text = f'{{"header":{expected}}}'
    assert messages.serialize_header(header) == text
    assert messages.parse_header(text) == header
