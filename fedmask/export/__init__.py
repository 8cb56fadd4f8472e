"""Converting model files to ONNX, in float32 or int8."""
