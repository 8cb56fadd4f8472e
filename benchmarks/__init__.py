"""Performance measurements. `docs/benchmarks.md` has the commands and the results."""
