"""The shipped models. Each `.onnx` file is derived from the `.safetensors` file of its name."""

from pathlib import Path

LOCATOR = Path(__file__).with_name("drfl.safetensors")
CLASSIFIER = Path(__file__).with_name("srnet20.safetensors")
