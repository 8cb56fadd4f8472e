"""Runs a fedmask command on a new Ray cluster of two nodes, and prints its number of actors.

python -m tests.helpers.ray_cluster ARGUMENTS...

Run it only with the network namespace and the environment of `tests/e2e/test_ray.py`.
"""

import sys
from unittest.mock import patch

from ray.cluster_utils import Cluster

from fedmask.cli.main import run_cli
from fedmask.flower.ray_backend import RayActorPool

NODE_RESOURCES = {"num_cpus": 1, "object_store_memory": 10**8}


def main():
    """Run the command in `sys.argv`, and return its exit status."""
    create_handler = RayActorPool.create_handler

    def report_actor_count(pool, create_app):
        print(f"actor_count={pool.actor_count}")
        return create_handler(pool, create_app)

    head_arguments = NODE_RESOURCES | {"include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head_arguments)
    try:
        cluster.add_node(**NODE_RESOURCES)
        with patch.object(RayActorPool, "create_handler", report_actor_count):
            return run_cli([*sys.argv[1:], "engine=ray", f"ray.address={cluster.address}"])
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    sys.exit(main())
