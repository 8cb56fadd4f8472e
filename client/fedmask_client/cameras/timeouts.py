"""The timeouts and intervals of camera processes."""

from dataclasses import dataclass

from fedmask_client.processes.supervisor import SupervisionTimeouts

# All cameras start at once, and the imports of each take up to 3 CPU-seconds.
_DEFAULT_SUPERVISION = SupervisionTimeouts(heartbeat_timeout=8, startup_timeout=300)


@dataclass(frozen=True, kw_only=True)
class CameraTimeouts:
    """The timing of a camera's process, in seconds.

    Attributes:
        read_timeout: A connection that delivers no data for this long is reopened.
        initial_reconnect_delay: It doubles after each connection that yields no frame.
        max_reconnect_delay: The upper bound of the reconnect delay.
        decode_timeout: The process restarts if one connection yields no frame for this long. It
            must exceed the camera's key frame interval.
        health_interval: The time between health reports, which also serve as heartbeats.
        health_window: The period that a health report describes.
        save_interval: The time between writes of finished tracks, and between checks for a new
            live model.
        preview_timeout: How long the dashboard waits for a preview.
        supervision: When the process is killed and restarted.
    """

    read_timeout: float = 5
    initial_reconnect_delay: float = 0.25
    max_reconnect_delay: float = 3
    decode_timeout: float = 20
    health_interval: float = 0.5
    health_window: float = 3
    save_interval: float = 1
    preview_timeout: float = 1
    supervision: SupervisionTimeouts = _DEFAULT_SUPERVISION


DEFAULT_CAMERA_TIMEOUTS = CameraTimeouts()
