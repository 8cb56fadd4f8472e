import pytest

from fedmask.crypto.key_agreement import KeyAgreement, derive_public_key, is_valid_public_key

FIELD_PRIME = 2**255 - 19
POINT_OF_ORDER_8 = 325606250916557431795983626356110631294008115727848805560023387167927233504


@pytest.mark.parametrize("point", [0, 1, FIELD_PRIME - 1, FIELD_PRIME, POINT_OF_ORDER_8])
def test_low_order_point_is_invalid(point):
    assert not is_valid_public_key(point.to_bytes(32, "little"))
    assert is_valid_public_key(derive_public_key(point.to_bytes(32, "little")))


def test_both_sides_derive_the_same_key_for_each_label():
    first_key = bytes(range(32))
    second_key = bytes(range(32, 64))
    shared_key = KeyAgreement(first_key).derive_key(derive_public_key(second_key), b"label")
    assert shared_key == KeyAgreement(second_key).derive_key(derive_public_key(first_key), b"label")
    assert shared_key != KeyAgreement(second_key).derive_key(derive_public_key(first_key), b"other")
