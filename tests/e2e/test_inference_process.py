import json
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

from fedmask.vision.images import read_image

LIST_IMPORTS_SCRIPT = """
import sys, numpy, fedmask
detector = fedmask.MaskDetector(side=640, min_score=0.02, threads=2, device=sys.argv[1])
detector(numpy.zeros((9, 9, 3), "uint8"))
print(*sys.modules)
"""
DETECT_WITHOUT_AVX512_SCRIPT = """
import json, sys, cv2, fedmask
CPU_AVX_512F = 13
assert not cv2.checkHardwareSupport(CPU_AVX_512F)
print(json.dumps(fedmask.MaskDetector()(cv2.imread(sys.argv[1])).to_records()))
"""


@pytest.mark.parametrize(
    ("device", "runtime", "unused_modules"),
    [
        ("cpu", "onnxruntime", {"torch", "flwr", "hydra", "pydantic", "scipy"}),
        ("auto", "torch", {"torchvision", "timm", "flwr", "hydra"}),
    ],
    ids=["onnx", "torch"],
)
def test_shipped_models_import_only_their_runtime(device, runtime, unused_modules):
    output = subprocess.check_output([sys.executable, "-c", LIST_IMPORTS_SCRIPT, device], text=True)
    imported_modules = set(output.split())
    assert runtime in imported_modules
    assert not imported_modules & unused_modules


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="QEMU is not installed")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="not an x86-64 machine")
def test_cpu_without_avx512_gives_the_same_detections(detector, sample_directory):
    path = sample_directory / "crowd-000.jpg"
    emulator = ["qemu-x86_64", "-cpu", "Haswell"]
    command = [*emulator, sys.executable, "-c", DETECT_WITHOUT_AVX512_SCRIPT, path]

    emulated_faces = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))

    native_faces = detector(read_image(path)).to_records()
    assert len(native_faces) == len(emulated_faces) == 8
    for key, tolerance in {"xyxy": 0.11, "score": 0.001, "probabilities": 0.001}.items():
        actual = [face[key] for face in emulated_faces]
        expected = [face[key] for face in native_faces]
        np.testing.assert_allclose(actual, expected, atol=tolerance)
