"""The picture, at any size. Each pixel is worked out from the world, with no larger image between.

A shape's share of a pixel is a ramp in the distance to its edge, one pixel wide, which is close
to the area average that Gymnasium takes of its window.
"""

import functools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxppo.envs.car_racing import constants as c
from jaxppo.envs.car_racing import dashboard, domains, dynamics
from jaxppo.envs.car_racing.preprocess import car_box, scene_rows
from jaxppo.envs.car_racing.race import Race
from jaxppo.envs.car_racing.track import NOWHERE, Tracks, joint_at, look_up, nearest_joint

RGB = np.eye(3, dtype=np.float32)
KERB_RED = np.array([255, 0, 0], np.float32)
TYRE_STRIPE, STRIPE_RADIANS = 77.0, 1.2
# The hull is symmetric. Each piece runs from one y to another, between two half widths.
HULL = np.array(
    [
        (-2.4, -1.8, 1.0, 1.0),
        (-1.8, -0.8, 0.4, 1.0),
        (-0.8, -0.2, 1.0, 1.0),
        (-0.2, 0.4, 1.0, 0.5),
        (0.4, 2.2, 0.4, 0.31),
        (2.2, 2.6, 1.2, 1.2),
    ],
    np.float32,
)
# pygame fills every pixel that a polygon's edge touches.
BLEED = 0.5


class Palette(NamedTuple):
    """RGB colours, 0 to 255."""

    road: Array | np.ndarray = domains.levels(domains.SOURCE.road)
    ground: Array | np.ndarray = domains.levels(domains.SOURCE.ground)
    grass: Array | np.ndarray = domains.levels(domains.SOURCE.grass)

    @classmethod
    def of(cls, domain: domains.Domain) -> "Palette":
        return cls(*map(domains.levels, (domain.road, domain.ground, domain.grass)))


class View(NamedTuple):
    """The size of a whole frame, and the [3, channels] matrix that turns RGB into its channels."""

    height: int = c.FRAME_SIZE
    width: int = c.FRAME_SIZE
    mix: np.ndarray = RGB
    domain: domains.Domain = domains.SOURCE  # for its hull, bars and blob

    @property
    def scene_rows(self) -> int:
        return scene_rows(self.height)

    @property
    def edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Where rows and columns begin and end in the window."""
        rows = np.linspace(0, c.WINDOW_HEIGHT, self.height + 1, dtype=np.float32)
        return rows, np.linspace(0, c.WINDOW_WIDTH, self.width + 1, dtype=np.float32)


def frame(tracks: Tracks, race: Race, palette: Palette, view: View) -> Array:
    """A whole frame, [height, width], with a pixel's channels as the bytes of one int32.

    XLA would work out a pixel's geometry again for each channel of an array that had them apart.
    """
    rows, columns = view.edges
    scene = _pack(scenery(tracks, race, palette, view))
    strip = dashboard.draw(race.car, race.score, rows[view.scene_rows :], columns, view.mix)
    # Fused into the concatenation, the two loops would not be vectorised.
    return _add_car(jnp.concatenate(lax.optimization_barrier([scene, _pack(strip)])), race, view)


def unpack(pixels: Array, channels: int = 3) -> Array:
    """The result of `frame` as uint8 [..., channels]."""
    return (pixels[..., None] >> 8 * jnp.arange(channels)).astype(jnp.uint8)


def _pack(channels: Iterable[Array]) -> Array:
    levels = [jnp.clip(x + (0.5 - c.SCALING_LOSS), 0, 255).astype(jnp.int32) for x in channels]
    return functools.reduce(operator.or_, [level << 8 * i for i, level in enumerate(levels)])


def scenery(tracks: Tracks, race: Race, palette: Palette, view: View) -> list[Array]:
    """Grass, road and kerbs above the dashboard, as a float [rows, width] for each channel."""
    rows, columns = view.edges
    zoom = _zoom(race)
    right, ahead = _from_camera(rows[: view.scene_rows + 1], columns, zoom)
    x, y = dynamics.rotate(race.car.angle, right, ahead)
    camera_x, camera_y = dynamics.origin(race.car)
    x, y = x + camera_x, y + camera_y
    sharpness = zoom / math.sqrt(rows[1] * columns[1])

    field = _ramp(c.PLAYFIELD - jnp.maximum(jnp.abs(x), jnp.abs(y)), sharpness)
    squares = _stripes(x, sharpness) * _stripes(y, sharpness)
    tile, aside = _locate(tracks, race.slot, x, y)
    half_width = c.ROAD_HALF_WIDTH + BLEED / zoom
    paved = _band(aside, half_width, sharpness)
    side = look_up(tracks.kerbs, race.slot, tile)
    kerb_centre = side * (half_width + c.KERB_WIDTH / 2)
    kerb = side * side * _band(aside - kerb_centre, c.KERB_WIDTH / 2, sharpness)
    lawn, shade = (1 - paved - kerb) * field, _shade(race, tile)

    colours = jnp.sum(jnp.stack([*palette, KERB_RED])[:, :, None] * view.mix, axis=1)
    planes = [
        lawn * (ground + squares * (grass - ground))
        + paved * (road + shade)
        + kerb * jnp.where(tile & 1, red, 255)
        for road, ground, grass, red in colours.T
    ]
    edges = rows[: view.scene_rows + 1], columns
    return list(domains.overlay(view.domain, planes, edges, zoom, view.mix))


def _locate(tracks: Tracks, slot: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """The tile beside each point, and how far right of the centre line the point is."""
    near = nearest_joint(tracks, slot, x, y)
    joint = joint_at(tracks, slot, near)
    dx, dy = x - joint.x, y - joint.y
    along = joint.cos * dy - joint.sin * dx
    tile = jnp.minimum(near + (along > 0), NOWHERE)
    tile = jnp.where(tile == tracks.length[slot], 0, tile)
    return tile, joint.cos * dx + joint.sin * dy + jnp.abs(along) * joint.bend


def _shade(race: Race, tile: Array) -> Array:
    """Until they are touched, tiles are lighter by 0, 2 and 5 levels in turn."""
    word = race.visited.at[(tile >> 5).astype(jnp.uint32)].get(mode="promise_in_bounds")
    fresh = word >> (tile & 31).astype(jnp.uint32) & 1 == 0
    third = tile - 3 * jnp.floor((tile + 0.5) / 3)
    return jnp.where(fresh, jnp.floor(2.55 * third), 0)


def _add_car(scene: Array, race: Race, view: View) -> Array:
    rows, columns = view.edges
    top, bottom, left, right = car_box(view.height, view.width)
    zoom = _zoom(race)
    x, y = _from_camera(rows[top : bottom + 1], columns[left : right + 1], zoom)
    sharp_x, sharp_y, bleed = zoom / columns[1], zoom / rows[1], BLEED / zoom

    angle = (dynamics.FRONT * race.car.steering)[:, None, None]
    wheel_x, wheel_y = dynamics.WHEEL_X[:, None, None], dynamics.WHEEL_Y[:, None, None]
    across, along = dynamics.rotate(-angle, x - wheel_x, y - wheel_y)
    tread = _band(across, dynamics.WHEEL_HALF_WIDTH + bleed, sharp_x)
    tyres = (tread * _band(along, dynamics.WHEEL_RADIUS + bleed, sharp_y)).sum(0)
    middle, half_length = _stripe(race.car.phase[:, None, None])
    stripes = (tread * _band(along - middle, half_length, sharp_y)).sum(0)

    lines = y + (np.arange(4, dtype=np.float32)[:, None, None] - 1.5) / 4 / sharp_y
    tail, nose, at_tail, at_nose = HULL.T[:, :, None, None, None]
    widths = at_tail + (at_nose - at_tail) * (lines - tail) / (nose - tail) + bleed
    half_width = jnp.where((tail <= lines) & (lines < nose), widths, 0).sum(0)
    hull = _band(x, half_width, sharp_x).mean(0)

    under = unpack(scene[top:bottom, left:right], view.mix.shape[1]).astype(jnp.float32)
    patch = (under.transpose(2, 0, 1) + c.SCALING_LOSS) * (1 - tyres) + TYRE_STRIPE * stripes
    patch += hull * ((domains.levels(view.domain.hull) @ view.mix)[:, None, None] - patch)
    return scene.at[top:bottom, left:right].set(_pack(patch))


def _stripe(phase: Array) -> tuple[Array, Array]:
    """The middle and half length, from above, of the part of a tyre that is painted."""
    ends = jnp.stack([phase, phase + STRIPE_RADIANS])
    reach = jnp.where(jnp.sin(ends) > 0, jnp.sign(jnp.cos(ends)), jnp.cos(ends))
    half = jnp.where((jnp.sin(ends) > 0).all(0), 0, jnp.abs(reach[0] - reach[1]) / 2)
    return dynamics.WHEEL_RADIUS * reach.mean(0), dynamics.WHEEL_RADIUS * half


def _zoom(race: Race) -> Array:
    return domains.zoom_at(jnp.asarray(race.frames + 1) * c.DT)


def _from_camera(rows: np.ndarray, columns: np.ndarray, zoom: Array) -> tuple[Array, Array]:
    """How far right of the car [1, columns] and ahead of it [rows, 1] the pixels' centres are."""
    right = (columns[:-1] + columns[1:]) / 2 - c.CAMERA_X
    ahead = c.CAMERA_Y - (rows[:-1] + rows[1:]) / 2
    return right[None, :] / zoom, ahead[:, None] / zoom


def _ramp(depth: Array, sharpness: Array) -> Array:
    return jnp.clip(depth * sharpness + 0.5, 0, 1)


def _band(offset: Array, half_width: Array | float, sharpness: Array) -> Array:
    """The share of a pixel, `offset` from the middle of a band, that the band covers."""
    return jnp.minimum(_ramp(half_width - jnp.abs(offset), sharpness), 2 * half_width * sharpness)


def _stripes(coordinate: Array, sharpness: Array) -> Array:
    periods = coordinate * (0.5 / c.GRASS_SQUARE) - 0.25
    offset = (periods - jnp.floor(periods + 0.5)) * (2 * c.GRASS_SQUARE)
    return _band(offset, c.GRASS_SQUARE / 2, sharpness)
