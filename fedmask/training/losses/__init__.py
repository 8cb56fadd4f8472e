"""Loss functions of the detection models."""
