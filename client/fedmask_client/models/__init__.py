"""Local training, fine-tuning and model selection, and the import of labeled images."""
