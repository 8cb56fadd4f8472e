"""Data augmentation, for face crops and for whole images."""
