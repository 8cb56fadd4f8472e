from pathlib import Path

import pytest

from fedmask.cli.detectors import create_detector


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (None, {"threads": 1, "min_score": 0.05}),
        (["side=64"], {"threads": 1, "min_score": 0.05, "side": 64}),
        (["threads=2", "min_score=0"], {"threads": 2, "min_score": 0}),
    ],
)
def test_overrides_replace_command_defaults(monkeypatch, overrides, expected):
    monkeypatch.setattr("fedmask.inference.detector.MaskDetector", dict)
    arguments = create_detector([Path("a.onnx")], overrides, default_min_score=0.05)
    assert arguments == {"model": [Path("a.onnx")], **expected}
