"""Supervised child processes and periodic tasks."""
