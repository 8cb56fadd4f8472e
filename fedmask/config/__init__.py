"""Settings: the Hydra tree, `key=value` overrides and `--config-dir` plugins."""
