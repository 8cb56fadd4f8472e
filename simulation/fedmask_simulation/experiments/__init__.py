"""Sweeps of simulated runs: their planning, execution and records."""
