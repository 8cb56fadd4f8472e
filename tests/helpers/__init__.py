"""Builders, fakes and assertions that several tests and benchmarks use."""
