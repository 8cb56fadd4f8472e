"""Tasks: each supplies the training loop with a network and the losses of its batches."""
