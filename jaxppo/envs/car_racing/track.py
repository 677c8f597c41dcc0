"""Tracks: from 24 random numbers to a centre line, and the tables that find a point on it.

A *joint* is the line across the road at one point of the centre line. Tile i lies between joints
i - 1 and i.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxppo.envs.car_racing.constants import TILE_LENGTH

CHECKPOINTS = 12
DRAWS = (CHECKPOINTS, 2)
RADIUS = 150.0
# The walk turns towards its checkpoint by how far, in scaled units, that lies to one side.
ASIDE_SCALE, DEAD_BAND, TURN_GAIN, TURN_RATE = 6, 0.3, 0.001, 0.31
START_BEARING = -math.pi / CHECKPOINTS
MAX_WALK = 2500
KERB_RUN = 4

# Tables have this many rows. The last is never a tile: it stands for "no road near here".
MAX_TILES = 416
NOWHERE = MAX_TILES - 1
FAR = 1e4
CELL = 2.0
GRID = 256
# In cells. The first frame's pixels are 11 units wide, and must still find the road.
REACH = 7
# Joints further apart than this along the lap belong to different stretches of road.
STRETCH = 6


class Outline(NamedTuple):
    """A centre line. Each array has MAX_TILES rows, of which the first `length` count."""

    x: Array
    y: Array
    heading: Array
    length: Array
    closed: Array  # False if the attempt failed, and the caller must draw again


class Joints(NamedTuple):
    x: Array
    y: Array
    cos: Array  # of the heading
    sin: Array
    bend: Array  # the tangent of half the turn made there


class Tracks(NamedTuple):
    """Several tracks. The first axis of every array is the slot."""

    length: Array  # [slots]
    start_heading: Array  # [slots]
    joints: Joints  # [slots, MAX_TILES]
    kerbs: Array  # [slots, MAX_TILES]: each tile's side that has a kerb, as -1, 0 or 1
    grid: Array  # [slots, GRID * GRID]: the joint nearest to each cell
    rival: Array  # [slots, MAX_TILES]: the nearest joint on another stretch


def outline(draws: Array) -> Outline:
    """Gymnasium's track for these uniform draws, worked out in the draws' own precision."""
    bearing, heading, x, y, walking = _walk(draws)
    step = jnp.arange(MAX_WALK)
    passes = (bearing > START_BEARING) & (jnp.roll(bearing, 1) <= START_BEARING)
    passes &= walking & (step > 0)
    last = jnp.max(jnp.where(passes, step, 0))
    first = jnp.max(jnp.where(passes & (step < last), step, 0))
    length = (last - 1 - first).astype(jnp.int32)
    rows = jnp.minimum(first + jnp.arange(MAX_TILES), last - 2)
    x, y, heading = x[rows], y[rows], heading[rows]
    gap = jnp.hypot(jnp.cos(heading[0]) * (x[0] - x[-1]), jnp.sin(heading[0]) * (y[0] - y[-1]))
    return Outline(x, y, heading, length, (first > 0) & (gap <= TILE_LENGTH) & (length <= NOWHERE))


def _walk(draws: Array) -> tuple[Array, ...]:
    """Steer from checkpoint to checkpoint for five laps, by which time the path has settled."""
    index = jnp.arange(CHECKPOINTS)
    fixed = (index == 0) | (index == CHECKPOINTS - 1)
    bearings = (index + jnp.where(fixed, 0, draws[:, 0])) * (math.tau / CHECKPOINTS)
    radii = RADIUS * jnp.where(fixed, 1.5, (1 + 2 * draws[:, 1]) / 3)
    goal_x, goal_y = radii * jnp.cos(bearings), radii * jnp.sin(bearings)

    def stride(carry: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        x, y, heading, goal, laps, below = carry
        walking = laps <= 4
        bearing = jnp.arctan2(y, x)
        laps += below & (bearing > 0)
        below = bearing < 0
        bearing += math.tau * below
        goal = jnp.maximum(goal, jnp.sum(bearings < bearing))
        bearing -= math.tau * (goal == CHECKPOINTS)
        goal %= CHECKPOINTS
        cos, sin = jnp.cos(heading), jnp.sin(heading)
        aside = ASIDE_SCALE * (cos * (goal_x[goal] - x) + sin * (goal_y[goal] - y))
        heading -= math.tau * (heading - bearing > 1.5 * math.pi)
        heading += math.tau * (heading - bearing < -1.5 * math.pi)
        turn = jnp.clip(-TURN_GAIN * aside, -TURN_RATE, TURN_RATE)
        turn = jnp.where(jnp.abs(aside) > DEAD_BAND, turn, 0)
        x, y = x - sin * TILE_LENGTH, y + cos * TILE_LENGTH
        row = bearing, heading + turn / 2, x, y, walking
        return (x, y, heading + turn, goal, laps, below), row

    zero, none = jnp.zeros((), draws.dtype), jnp.zeros((), index.dtype)
    start: tuple[Array, ...] = zero + 1.5 * RADIUS, zero, zero, none, none, jnp.array(False)
    return lax.scan(stride, start, length=MAX_WALK)[1]


def random_outline(key: Array) -> Outline:
    """Draw until an attempt closes."""

    def attempt(carry: tuple[Array, Outline]) -> tuple[Array, Outline]:
        count = carry[0]
        return count + 1, outline(jax.random.uniform(jax.random.fold_in(key, count), DRAWS))

    shapes = jax.eval_shape(outline, jnp.zeros(DRAWS))
    blank = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)
    return lax.while_loop(lambda carry: ~carry[1].closed, attempt, (jnp.array(0), blank))[1]


def build(line: Outline) -> Tracks:
    """The tables of one track, without the slot axis: `vmap` or `lax.map` adds it."""
    row = jnp.arange(MAX_TILES)
    real = row < line.length
    x, y = jnp.where(real, line.x, FAR), jnp.where(real, line.y, FAR)
    cos, sin = jnp.cos(line.heading), jnp.sin(line.heading)
    ahead = (row + 1) % line.length
    dx, dy = x[ahead] - x, y[ahead] - y
    bend = jnp.where(real, (cos * dx + sin * dy) / (sin * dx - cos * dy), 0)
    joints = Joints(x, y, jnp.where(real, cos, 1), jnp.where(real, sin, 0), bend)
    kerbs = _kerbs(line.heading, line.length)
    return Tracks(
        line.length, line.heading[0], joints, kerbs, _grid(x, y), _rivals(x, y, line.length)
    )


def _kerbs(heading: Array, length: Array) -> Array:
    """Kerbs line the outside of every run of hard turns, and the tiles that lead into it."""
    row = jnp.arange(MAX_TILES)
    run = jnp.arange(KERB_RUN)[:, None]
    turn = heading - heading[(row - 1) % length]
    hard = jnp.where(jnp.abs(turn) > 0.2 * TURN_RATE, jnp.sign(turn), 0)
    ends_run = jnp.abs(hard[(row - run) % length].sum(0)) == KERB_RUN
    ahead, wraps = (row + run) % length, row + run >= length
    # A run just past the start line reaches back twice as far.
    ends_run |= (ends_run[ahead] & wraps).any(0)
    return jnp.where((ends_run[ahead] & ~wraps).any(0), -jnp.sign(turn), 0)


def _cell(coordinate: Array) -> Array:
    return jnp.clip(coordinate / CELL + GRID // 2, 0, GRID - 1).astype(jnp.int32)


def _nearest_first(squared_distance: Array, joint: Array) -> Array:
    """One integer that sorts by distance and ends in the joint, so that `min` does an argmin."""
    return (jnp.minimum(squared_distance, FAR) * 64).astype(jnp.int32) << 9 | joint


def _grid(x: Array, y: Array) -> Array:
    """Each joint bids for the cells around it, which is far cheaper than a search per cell."""
    offset = jnp.arange(-REACH, REACH + 1)
    x, y, joint = x[:, None, None], y[:, None, None], jnp.arange(MAX_TILES)[:, None, None]
    column = _cell(x + CELL * offset)
    row = _cell(y + CELL * offset[:, None])
    dx, dy = (column + 0.5 - GRID // 2) * CELL - x, (row + 0.5 - GRID // 2) * CELL - y
    empty = jnp.full(GRID * GRID, _nearest_first(jnp.array(FAR / 2), jnp.array(NOWHERE)))
    bids = _nearest_first(dx * dx + dy * dy, joint)
    best = empty.at[row * GRID + column].min(bids, mode="promise_in_bounds")
    return (best & 511).astype(jnp.int16)


def _rivals(x: Array, y: Array, length: Array) -> Array:
    joint = jnp.arange(MAX_TILES)
    apart = jnp.abs(joint[:, None] - joint)
    distance = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2
    elsewhere = jnp.minimum(apart, length - apart) > STRETCH
    return _nearest_first(jnp.where(elsewhere, distance, FAR), joint).min(axis=1) & 511


def look_up(table: Array, slot: Array, row: Array) -> Array:
    """`table[slot, row]` for rows known to exist.

    XLA vectorises unchecked look-ups of single numbers in a flat table, and fuses them with the
    arithmetic around them. `benchmarks/simulator.py` is three times slower with plain indexing.
    """
    index = (slot * table.shape[1] + row).astype(jnp.uint32)
    return table.reshape(-1).at[index].get(mode="promise_in_bounds")


def joint_at(tracks: Tracks, slot: Array, row: Array) -> Joints:
    return Joints(*(look_up(table, slot, row) for table in tracks.joints))


def nearest_joint(tracks: Tracks, slot: Array, x: Array, y: Array) -> Array:
    """The joint nearest to each point, to within a cell; NOWHERE if the road is out of reach."""
    return look_up(tracks.grid, slot, _cell(y) * GRID + _cell(x)).astype(jnp.int32)
