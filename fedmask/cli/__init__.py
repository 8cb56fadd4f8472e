"""The command line. Commands import their implementation when they run, so `--help` is fast."""
