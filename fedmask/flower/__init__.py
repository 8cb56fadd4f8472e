"""The only package that imports Flower's internals. It depends on the pinned Flower version."""

import logging

import flwr.supercore.logger  # noqa: F401 - configures the logger, so it must precede setLevel

logging.getLogger("flwr").setLevel(logging.CRITICAL)  # fedmask logs the relevant events itself.
