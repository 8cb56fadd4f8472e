"""Necks, which fuse the backbone's three feature levels, ordered from fine to coarse.

Each takes `(in_channels, config)`, and lists the channels of its outputs in `out_channels`.
"""
