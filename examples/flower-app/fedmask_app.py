"""The components that `pyproject.toml` names. Flower requires an assignment for each."""

import logging

from fedmask_simulation import flower_app

# Importing fedmask silences this logger, but here it reports the failures of Flower's runtime.
logging.getLogger("flwr").setLevel(logging.WARNING)

server_app = flower_app.server_app
client_app = flower_app.client_app
