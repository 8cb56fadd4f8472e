from io import BytesIO

import numpy as np

from fedmask.federation.vectors import (
    add_serialized,
    apply_stream,
    get_size_bytes,
    serialize_vector,
)


def test_each_segment_wraps_at_its_own_width():
    total = [np.array([65_535, 1], "<u2"), np.array([65_535], "<u8")]
    payload = serialize_vector([np.array([2, 2], "<u2"), np.array([2], "<u8")])
    assert len(payload) == get_size_bytes(total) == 12

    add_serialized(total, payload)
    assert [segment.tolist() for segment in total] == [[1, 3], [65_537]]
    apply_stream(np.subtract, total, BytesIO(payload).read)
    assert [segment.tolist() for segment in total] == [[65_535, 1], [65_535]]
