"""Images, video, boxes and labels, on NumPy and OpenCV."""
