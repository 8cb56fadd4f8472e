"""Locating and classifying faces in images and video. ONNX models run without torch."""
