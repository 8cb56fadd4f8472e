"""The scenes of the counting benchmark: who moves where, in meters and seconds.

x is to the right of the camera's axis, and z is the distance along it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

SCENE_SECONDS = 32.0
_LAST_ARRIVAL_SECONDS = 24.0
_PASSERBY_COUNT = 16


class Waypoint(NamedTuple):
    """A position at a time. Motion between waypoints is linear."""

    time: float
    x: float
    z: float


@dataclass(frozen=True)
class Actor:
    """A person, who exists from the first waypoint to the last.

    Attributes:
        face_height: Above the floor.
        away_intervals: The times during which the face is turned away.
        sway: The amplitude of the head's motion, in addition to the path.
        is_counted: False for someone whose face the camera never sees.
    """

    waypoints: list[Waypoint]
    face_height: float
    away_intervals: list[tuple[float, float]] = field(default_factory=list)
    sway: float = 0.02
    is_counted: bool = True


class Obstacle(NamedTuple):
    """An upright rectangle that stands on the floor, such as a pillar, a wall or a desk."""

    left: float
    right: float
    z: float
    height: float


@dataclass(frozen=True)
class Scene:
    """Everything that a clip shows.

    Attributes:
        poster_xz: The positions of printed portraits, which must not be counted.
        has_uniforms: Whether everyone wears the same color.
        vibration: The standard deviation of the camera's shake, in pixels.
    """

    actors: list[Actor]
    obstacles: list[Obstacle] = field(default_factory=list)
    poster_xz: list[tuple[float, float]] = field(default_factory=list)
    has_uniforms: bool = False
    vibration: float = 0.0


def _create_walker(
    rng: np.random.Generator, start_time: float, path: list[tuple[float, float]], *, is_seen: bool
) -> Actor:
    """Walk along the (x, z) `path`. One in three who are seen looks away once."""
    distances = np.linalg.norm(np.diff(path, axis=0), axis=1)
    times = start_time + np.cumsum([0, *distances]) / rng.uniform(0.9, 1.5)
    waypoints = [Waypoint(time, *xz) for time, xz in zip(times.tolist(), path, strict=True)]
    away_intervals = []
    if not is_seen:
        away_intervals = [(-np.inf, np.inf)]
    elif rng.random() < 1 / 3:
        away_time = start_time + rng.uniform(0.2, 0.5) * (times[-1] - start_time)
        away_intervals = [(away_time, away_time + rng.uniform(0.1, 0.25) * (times[-1] - times[0]))]
    return Actor(waypoints, rng.normal(1.58, 0.09), away_intervals, is_counted=is_seen)


def _sample_arrival_times(rng: np.random.Generator, count: int) -> list[float]:
    times = np.linspace(0.5, _LAST_ARRIVAL_SECONDS, count) + rng.uniform(-0.5, 0.5, count)
    return [float(time) for time in times]


def _create_crossing_walkers(
    rng: np.random.Generator, count: int, *, is_seen: bool = True
) -> list[Actor]:
    """Cross the view in either direction, 2.5 to 4 m from the camera."""
    actors = []
    for start_time in _sample_arrival_times(rng, count):
        side = rng.choice([-1, 1])
        path = [(side * 2.1, rng.uniform(3, 4)), (-side * 2.0, rng.uniform(2.5, 3.5))]
        actors.append(_create_walker(rng, start_time, path, is_seen=is_seen))
    return actors


def _create_departing_walkers(rng: np.random.Generator, count: int) -> list[Actor]:
    return [
        _create_walker(rng, time, [(0.9, 1.5), (rng.uniform(0, 1), 7), (3.5, 8)], is_seen=False)
        for time in _sample_arrival_times(rng, count)
    ]


def create_corridor(rng: np.random.Generator) -> Scene:
    """People approach from 9 m away, and others walk away from the camera."""
    actors = _create_departing_walkers(rng, 5)
    for start_time in _sample_arrival_times(rng, _PASSERBY_COUNT):
        path = [(rng.uniform(-1.3, 1), 9.0), (rng.uniform(-1.1, 0.5), 1.0)]
        actors.append(_create_walker(rng, start_time, path, is_seen=True))
    return Scene(actors)


def create_doorway(rng: np.random.Generator) -> Scene:
    """Groups of four come through a door 1.4 m wide, and hide each other."""
    actors = _create_departing_walkers(rng, 3)
    for group_time in _sample_arrival_times(rng, 6):
        for index in range(4):
            door_x = rng.uniform(-0.5, 0.5)
            path = [(rng.choice([-1.4, 1.4]), 6.8), (door_x, 5.8), (door_x, 4.5)]
            path.append((rng.uniform(-1.3, 1.3), 1.0))
            actors.append(_create_walker(rng, group_time * 0.9 + 0.6 * index, path, is_seen=True))
    return Scene(actors, [Obstacle(-4, -0.7, 5.2, 4), Obstacle(0.7, 4, 5.2, 4)])


def create_pillar(rng: np.random.Generator) -> Scene:
    """People cross behind a pillar that hides them for about a second."""
    return Scene(_create_crossing_walkers(rng, _PASSERBY_COUNT), [Obstacle(-0.3, 0.3, 2.2, 4)])


def create_uniforms(rng: np.random.Generator) -> Scene:
    """The pillar's scene with identical clothing, so that only motion separates people."""
    scene = create_pillar(rng)
    return Scene(scene.actors, scene.obstacles, has_uniforms=True)


def create_reception(rng: np.random.Generator) -> Scene:
    """People pass a receptionist, who shifts behind a desk and looks away for 2 to 8 s."""
    waypoints = [
        Waypoint(time, 0.8 + rng.normal(0, 0.08), 4.6 + rng.normal(0, 0.08))
        for time in np.linspace(0, SCENE_SECONDS, 8).tolist()
    ]
    away_intervals = []
    time = 0.0
    while time < SCENE_SECONDS:
        away_time = time + rng.uniform(1, 3)
        time = away_time + rng.uniform(2, 8)
        away_intervals.append((away_time, time))
    receptionist = Actor(waypoints, 1.25, away_intervals, sway=0.01)
    actors = [receptionist, *_create_crossing_walkers(rng, _PASSERBY_COUNT)]
    return Scene(actors, [Obstacle(0.1, 1.7, 4.3, 0.85)])


def create_waiting_room(rng: np.random.Generator) -> Scene:
    """Five people sit within 6 mm of one position, and passersby hide them."""
    actors = _create_crossing_walkers(rng, 8)
    for x in np.linspace(-1.4, 1.4, 5).tolist():
        waypoints = [Waypoint(0, x, 4.5), Waypoint(SCENE_SECONDS, x, 4.5)]
        actors.append(Actor(waypoints, rng.normal(1.2, 0.04), sway=0.006))
    return Scene(actors)


def create_posters(rng: np.random.Generator) -> Scene:
    """Three posters before a vibrating camera. People who face away hide them, one for 5 s."""
    actors = _create_crossing_walkers(rng, 10, is_seen=False)
    stops = [(8, -2, 3.5), (10, 0, 3.5), (15, 0, 3.5), (17, 2, 3.5)]
    waypoints = [Waypoint(*stop) for stop in stops]
    actors.append(Actor(waypoints, 1.7, [(-np.inf, np.inf)], is_counted=False))
    return Scene(actors, poster_xz=[(-1.1, 4.5), (0, 4.5), (1.1, 4.5)], vibration=0.5)


def create_lobby(rng: np.random.Generator) -> Scene:
    """People pass in front of two posters whose faces are as large and as high as theirs."""
    actors = _create_crossing_walkers(rng, _PASSERBY_COUNT)
    return Scene(actors, poster_xz=[(-0.8, 4.4), (0.7, 4.4)])


SCENE_FACTORIES: dict[str, Callable[[np.random.Generator], Scene]] = {
    "corridor": create_corridor,
    "doorway": create_doorway,
    "pillar": create_pillar,
    "uniforms": create_uniforms,
    "reception": create_reception,
    "waiting_room": create_waiting_room,
    "posters": create_posters,
    "lobby": create_lobby,
}
