"""Datasets: reading, validating and downloading annotated images, and extracting face crops."""
