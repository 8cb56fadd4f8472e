"""Metrics for classifiers, locators and detectors, and their evaluation on a dataset."""
