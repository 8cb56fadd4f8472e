"""A camera's detector, which follows its live model without a restart."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Lock

from fedmask.common.errors import ConfigError, FedmaskError, format_error, get_first_line
from fedmask.common.logging import logger
from fedmask.inference.detector import MaskDetector
from fedmask.inference.runtime import InMemoryModel
from fedmask_client.cameras.pipeline import create_camera_detector
from fedmask_client.storage.cameras import Camera
from fedmask_client.storage.live_model import SHIPPED_MODEL, LiveModel
from fedmask_client.storage.model_store import ModelStore


class LiveDetector:
    """Holds a `MaskDetector` for the last live model that could be loaded.

    The camera's `device` runs the locator. The classifier is the ONNX model that the site
    selected, which always runs on the CPU.

    Attributes:
        detector: The current detector. One thread may use it while another reloads.
        model: The classifier that `detector` uses.
    """

    def __init__(self, store: ModelStore, camera: Camera) -> None:
        self._store = store
        self._camera = camera
        self._config = camera.config
        self._load_lock = Lock()
        self._requested_sha256 = SHIPPED_MODEL.sha256
        self.model = SHIPPED_MODEL
        self.detector = self._load_detector(SHIPPED_MODEL)
        self.reload_if_changed()

    def reload_if_changed(self) -> None:
        """Load the live model if it has changed. A failure is logged, and is not retried."""
        live_model = self._store.get_selection(self._camera.name).model
        if live_model.sha256 == self.model.sha256:
            self.model = live_model  # The same weights can be published under another version.
        if live_model.sha256 == self._requested_sha256:
            return
        self._requested_sha256 = live_model.sha256
        try:
            with self._load_lock:
                self.detector = self._load_detector(live_model)
                self.model = live_model
        except (FedmaskError, OSError) as error:
            logger.warning("%s keeps its model: %s", self._camera.name, format_error(error))

    @contextmanager
    def fall_back_to_cpu(self) -> Iterator[None]:
        """If the GPU fails in the block, abandon the block, and use the CPU from then on."""
        uses_gpu = self._config.device != "cpu"
        try:
            yield
        except RuntimeError as error:  # torch has no narrower type for all of CUDA's errors.
            if not uses_gpu:
                raise
            with self._load_lock:
                self._select_cpu(get_first_line(error))
                self.detector = self._load_detector(self.model)

    def _load_detector(self, model: LiveModel) -> MaskDetector:
        graph = InMemoryModel(model.name, self._store.read_model(model))
        if self._config.device != "cpu":
            try:
                return create_camera_detector(self._config, threads=1, model=graph)
            except ConfigError as error:
                self._select_cpu(error.cause)
            except (RuntimeError, ImportError) as error:
                self._select_cpu(get_first_line(error))
        return create_camera_detector(self._config, threads=1, model=graph)

    def _select_cpu(self, reason: str) -> None:
        logger.warning("%s uses the CPU until it restarts: %s", self._camera.name, reason)
        self._config = replace(self._config, device="cpu")
