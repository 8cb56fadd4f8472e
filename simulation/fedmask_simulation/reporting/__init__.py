"""Plots, CSV tables and the HTML report of a sweep."""
