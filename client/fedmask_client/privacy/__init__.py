"""Differential privacy: clipped statistics, their noise, and the accounting of their budget."""
