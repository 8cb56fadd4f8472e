"""Rendering a scene as an H.264 clip whose true counts are known."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.counting_scenes import SCENE_FACTORIES, SCENE_SECONDS, Actor, Obstacle, Scene
from benchmarks.counting_sprites import (
    FACE_CENTER_XY,
    PIXELS_PER_METER,
    SourceFace,
    Sprite,
    draw_sprite,
)
from fedmask.common.arrays import ImageArray
from fedmask.vision.images import resize_image
from fedmask.vision.labels import Label

CLIP_FPS = 12
_MASK_FRACTION = 0.75
_CAMERA_HEIGHT = 2.0  # in meters
_FOCAL_LENGTH = 1.2  # as a fraction of the frame's width
_HORIZON = 0.12  # as a fraction of the frame's height
_POSTER_FACE_HEIGHT = 1.6
_NOISE_STD = 4
_NOISE_FRAME_COUNT = 7


def write_clip(
    path: Path,
    scene_name: str,
    seed: int,
    faces: dict[Label, list[SourceFace]],
    size_wh: tuple[int, int] = (640, 360),
) -> Counter[Label]:
    """Write the scene `scene_name` to `path`, and return the number of people with each label."""
    rng = np.random.default_rng([seed, list(SCENE_FACTORIES).index(scene_name)])
    scene = SCENE_FACTORIES[scene_name](rng)
    unused_faces = {
        label: [items[index] for index in rng.permutation(len(items))]
        for label, items in faces.items()
    }
    labels = [Label.mask if rng.random() < _MASK_FRACTION else Label.no_mask for _ in scene.actors]
    sprites = [
        draw_sprite(unused_faces[label].pop(), rng, has_uniform=scene.has_uniforms)
        for label in labels + [Label.no_mask] * len(scene.poster_xz)
    ]
    with av.open(path, "w") as container:
        options = {"crf": "26", "preset": "veryfast", "g": str(2 * CLIP_FPS), "threads": "1"}
        stream = container.add_stream("libx264", CLIP_FPS, options)
        stream.codec_context.width, stream.codec_context.height = size_wh
        for bgr in _Renderer(scene, sprites, size_wh, rng).render_frames():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(bgr, "bgr24")))
        container.mux(stream.encode())
    return Counter(
        label for label, actor in zip(labels, scene.actors, strict=True) if actor.is_counted
    )


class _Renderer:
    """A pinhole camera. `sprites` has the actors first, and then the posters."""

    def __init__(
        self,
        scene: Scene,
        sprites: list[Sprite],
        size_wh: tuple[int, int],
        rng: np.random.Generator,
    ) -> None:
        self._scene = scene
        self._sprites = sprites
        self._size_wh = size_wh
        self._rng = rng
        self._phases = rng.uniform(0, 2 * np.pi, len(scene.actors))
        self._background = self._draw_wall()
        self._obstacle_texture = self._draw_wall()

    def render_frames(self) -> Iterator[ImageArray]:
        noise = self._rng.normal(0, _NOISE_STD, (_NOISE_FRAME_COUNT, *self._background.shape))
        noise = noise.astype(np.int16)
        for time in np.arange(0, SCENE_SECONDS, 1 / CLIP_FPS).tolist():
            frame = self._draw_frame(time)
            if self._scene.vibration:
                transform = np.column_stack(
                    [np.eye(2), self._rng.normal(0, self._scene.vibration, 2)]
                )
                shaken = cv2.warpAffine(frame, transform, self._size_wh, borderMode=cv2.BORDER_WRAP)
                frame = np.asarray(shaken, np.uint8)
            exposure = 1 + 0.08 * np.sin(time / 3)
            frame_noise = noise[self._rng.integers(_NOISE_FRAME_COUNT)]
            noisy = cv2.addWeighted(frame, exposure, frame_noise, 1, 0, dtype=cv2.CV_8U)
            yield np.asarray(noisy, np.uint8)

    def _draw_frame(self, time: float) -> ImageArray:
        scene = self._scene
        frame = self._background.copy()
        layers = [(item.z, partial(self._draw_obstacle, frame, item)) for item in scene.obstacles]
        for (x, z), sprite in zip(scene.poster_xz, self._sprites[len(scene.actors) :], strict=True):
            poster = sprite.front[:240].copy()
            poster[poster[..., 3] < 255] = (215, 225, 230, 255)
            layers.append((z, partial(self._draw_sprite, frame, poster, x, _POSTER_FACE_HEIGHT, z)))
        for actor, sprite, phase in zip(scene.actors, self._sprites, self._phases, strict=False):
            if actor.waypoints[0].time <= time <= actor.waypoints[-1].time:
                x, height, z = _locate_face(actor, time, phase)
                is_away = any(start <= time < end for start, end in actor.away_intervals)
                bgra = sprite.back if is_away else sprite.front
                layers.append((z, partial(self._draw_sprite, frame, bgra, x, height, z)))
        for _, draw_layer in sorted(layers, key=lambda layer: -layer[0]):
            draw_layer()
        return frame

    def _draw_wall(self) -> ImageArray:
        """Draw a light wall with panels, doors and signs as random rectangles."""
        width, height = self._size_wh
        wall = resize_image(self._rng.normal(165, 12, (4, 6, 3)).astype(np.uint8), self._size_wh)
        for _ in range(40):
            corner = self._rng.uniform(0, (width, height))
            opposite = corner + self._rng.uniform(0.02, 0.2, 2) * width
            color = self._rng.uniform(80, 210) + self._rng.normal(0, 10, 3)
            start, end = np.array([corner, opposite], int).tolist()
            cv2.rectangle(wall, start, end, color.tolist(), -1)
        return wall

    def _project_point(self, x: float, height: float, z: float) -> tuple[float, float]:
        frame_width, frame_height = self._size_wh
        scale = _FOCAL_LENGTH * frame_width / z
        return (
            frame_width / 2 + scale * x,
            _HORIZON * frame_height + scale * (_CAMERA_HEIGHT - height),
        )

    def _draw_obstacle(self, frame: ImageArray, obstacle: Obstacle) -> None:
        top_left = self._project_point(obstacle.left, obstacle.height, obstacle.z)
        bottom_right = self._project_point(obstacle.right, 0, obstacle.z)
        left, top, right, bottom = np.array([*top_left, *bottom_right]).clip(0).astype(int)
        frame[top:bottom, left:right] = self._obstacle_texture[top:bottom, left:right]

    def _draw_sprite(
        self, frame: ImageArray, bgra: ImageArray, x: float, height: float, z: float
    ) -> None:
        """Blend `bgra` into `frame` with subpixel accuracy, under lighting that varies in space."""
        scale = _FOCAL_LENGTH * self._size_wh[0] / z / PIXELS_PER_METER
        origin = np.array(self._project_point(x, height, z)) - scale * np.array(FACE_CENTER_XY)
        top_left = origin.clip(0, self._size_wh).astype(int)
        bottom_right = (origin + scale * np.array(bgra.shape[1::-1])).clip(0, self._size_wh)
        region = frame[top_left[1] : int(bottom_right[1]), top_left[0] : int(bottom_right[0])]
        if not region.size:
            return
        kernel_side = max(round(1 / scale), 1)
        transform = np.column_stack([scale * np.eye(2), origin - top_left])
        smoothed = cv2.blur(bgra, (kernel_side, kernel_side))
        warped = cv2.warpAffine(smoothed, transform, region.shape[1::-1]).astype(np.float32)
        lighting = np.float32(0.9 + 0.15 * np.sin(1.3 * x + 0.9 * z))
        blended = lighting * warped[..., :3] + (1 - warped[..., 3:] / 255) * region
        region[:] = blended.clip(0, 255)


def _locate_face(actor: Actor, time: float, phase: float) -> tuple[float, float, float]:
    """Return x, the height and z. The head sways with each stride, and bobs with each step."""
    times, xs, zs = np.array(actor.waypoints).T
    is_walking = np.ptp(xs) + np.ptp(zs) > 1
    angle = phase + time * (5.5 if is_walking else 0.7)
    x = np.interp(time, times, xs) + actor.sway * np.sin(angle)
    height = actor.face_height + actor.sway * np.sin(2 * angle) / 2
    return float(x), float(height), float(np.interp(time, times, zs))
