"""One training loop, and the tasks, losses, optimizers and augmentation that it runs."""
