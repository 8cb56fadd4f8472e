"""Flower's Ray backend, with Ray's telemetry and cloud metadata probes disabled."""

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flwr.clientapp import ClientApp

from fedmask.common.errors import ConfigError, get_first_line
from fedmask.flower.grids import MessageHandler

if TYPE_CHECKING:
    from flwr.server.superlink.fleet.vce.backend.raybackend import RayBackend


class RayActorPool:
    """Ray actors that run a ClientApp. `actor_count` of them handle messages concurrently."""

    def __init__(self, backend: "RayBackend", *, has_gpus: bool) -> None:
        self._has_gpus = has_gpus
        self._backend = backend
        self.actor_count = backend.num_workers

    def create_handler(self, create_app: Callable[[], ClientApp]) -> MessageHandler:
        """Return a handler that runs the app on an actor. It replaces the previous handler.

        `create_app` is pickled with every message, so it should hold references and no data.
        """
        if not self._has_gpus:
            create_app = partial(_create_app_without_gpus, create_app)
        self._backend.app_fn = create_app
        return self._backend.process_message


def put_object(value: object) -> object:
    """Copy `value` to Ray's object store, and return a reference to it."""
    import ray  # noqa: PLC0415 - an optional dependency

    return ray.put(value)


def get_object(reference: Any) -> Any:
    """Return the value for a reference from `put_object`."""
    import ray  # noqa: PLC0415 - an optional dependency

    return ray.get(reference)


@contextmanager
def open_actor_pool(address: str | None, *, cpus: float, gpus: float) -> Iterator[RayActorPool]:
    """Start as many actors as the cluster has resources for, each with `cpus` and `gpus`.

    Without `address`, a cluster is started on loopback for the duration of the block.
    """
    with tempfile.TemporaryDirectory() as home_directory:
        # Without this file in its home directory, Ray probes the clouds' metadata addresses.
        Path(home_directory, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
        if address is None:
            variables |= {"HOME": home_directory, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with override_environment(variables):
            try:
                import ray  # noqa: PLC0415 - it reads the variables on import
            except ImportError:
                raise ConfigError(
                    "engine=ray needs Ray",
                    "run `pip install '.[ray]'` in fedmask's source directory",
                ) from None
            try:
                backend = _start_backend(address or "local", cpus=cpus, gpus=gpus)
            except (ConnectionError, ValueError) as error:
                ray.shutdown()
                raise ConfigError(
                    f"Ray has no workers ({get_first_line(error)})", "check the ray.* settings"
                ) from None
        try:
            yield RayActorPool(backend, has_gpus=gpus > 0)
        finally:
            ray.shutdown()


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables in the block. Afterward, also undo the block's own changes."""
    original = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


def _create_app_without_gpus(create_app: Callable[[], ClientApp]) -> ClientApp:
    """Hide all GPUs from this actor. Ray restricts only the actors that have reserved some."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    return create_app()


def _start_backend(address: str, *, cpus: float, gpus: float) -> "RayBackend":
    from flwr.server.superlink.fleet.vce.backend import raybackend  # noqa: PLC0415 - imports Ray

    backend = raybackend.RayBackend(
        {
            "init_args": {"address": address, "logging_level": "ERROR"},
            "client_resources": {"num_cpus": cpus, "num_gpus": gpus},
        }
    )
    backend.build(ClientApp)
    return backend
