"""The strip under the picture: seven bars and the score.

The bars show, in order, the speed, the spin of the four wheels, the steering angle and the yaw
rate. The first five are upright, and the last two are level.
"""

import functools
import operator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxppo.envs.car_racing.sim import constants as c
from jaxppo.envs.car_racing.sim.camera import PixelEdges
from jaxppo.envs.car_racing.sim.dynamics import Car

BAR_COLOURS = np.array(
    [
        (255, 255, 255),  # speed
        (0, 0, 255),  # front wheels
        (0, 0, 255),
        (51, 0, 255),  # rear wheels
        (51, 0, 255),
        (0, 255, 0),  # steering angle
        (255, 0, 0),  # yaw rate
    ],
    np.float32,
)
# Window pixels per unit of what each bar shows. A turn to the left has a positive angle, and so a
# level bar that points left.
BAR_SCALE = np.array([0.4, 0.2, 0.2, 0.2, 0.2, -250, -20], np.float32)
UPRIGHT_BARS = len(c.UPRIGHT_LEFT)
LEAST_SHOWN = 1e-4  # Gymnasium draws no bar for a smaller value

# A dot-matrix font for 0 to 9 and the minus sign. Each octal digit is one row of three dots.
FONT = "75557 26222 71747 71717 55711 74717 74757 71222 75757 75717 00700"
GLYPH_ROWS, GLYPH_COLUMNS = 5, 3
GLYPHS = np.array(
    [[[int(row) >> shift & 1 for shift in (2, 1, 0)] for row in glyph] for glyph in FONT.split()],
    np.float32,
)
MINUS = 10  # its index in GLYPHS

# Where the score's dots are in the window: four glyphs, 23 pixels apart.
PLACE_VALUES = np.array([1000, 100, 10, 1])
DOT_WIDTH, DOT_HEIGHT = 6.4, 6.0
DOT_LEFTS = (16 + 23 * np.arange(4)[:, None] + DOT_WIDTH * np.arange(GLYPH_COLUMNS)).ravel()
DOT_TOPS = 733 + DOT_HEIGHT * np.arange(GLYPH_ROWS)


class Bars(NamedTuple):
    """These are the rectangles of the seven bars, in window pixels. Each field is [7]."""

    left: Array
    right: Array
    top: Array
    bottom: Array


def bars(car: Car) -> Bars:
    """Lay out a car's bars, in whole window pixels as pygame fills them."""
    speed = jnp.sqrt(car.vx**2 + car.vy**2)
    value = jnp.concatenate([speed[None], car.spin, car.steering[None], car.yaw_rate[None]])
    upright = np.arange(len(BAR_SCALE)) < UPRIGHT_BARS
    length = value * BAR_SCALE

    # A bar has one fixed corner. The opposite one is on either side of it, by the value's sign.
    base_x = np.array(c.UPRIGHT_LEFT + c.LEVEL_BASE, np.float32)
    base_y = np.where(upright, c.UPRIGHT_BASE, c.LEVEL_BOTTOM).astype(np.float32)
    far_x = jnp.floor(base_x + jnp.where(upright, c.BAR_WIDTH, length))
    far_y = jnp.floor(jnp.where(upright, base_y - length, c.LEVEL_TOP))
    shown = jnp.abs(value) > LEAST_SHOWN

    # pygame fills the pixels of both corners, so a bar is one longer than their distance.
    left, right = jnp.minimum(base_x, far_x), jnp.maximum(base_x, far_x) + 1
    top = jnp.minimum(base_y, far_y)
    bottom = jnp.minimum(jnp.maximum(base_y, far_y) + 1, c.WINDOW_HEIGHT)
    return Bars(
        left=jnp.where(shown, left, base_x),
        right=jnp.where(shown, right, base_x),
        top=jnp.where(shown, top, base_y),
        bottom=jnp.where(shown, bottom, base_y),
    )


def bar_lengths(car: Car) -> Array:
    """Measure the bars as they would be read from a frame of this car, without drawing it.

    Returns:
        [7], in window pixels. A level bar's length is negative when it points left.
    """
    bar = bars(car)
    # One end of a level bar is its base, so this leaves the other end's offset from the base.
    level = (bar.left + bar.right)[UPRIGHT_BARS:] - 2 * np.array(c.LEVEL_BASE, np.float32)
    return jnp.concatenate([(bar.bottom - bar.top)[:UPRIGHT_BARS], level])


def draw(car: Car, score: Array, edges: PixelEdges, mix: np.ndarray) -> list[Array]:
    """Draw the bars and the score on black.

    Args:
        car: what the bars show.
        score: a scalar.
        edges: where the strip's pixels lie in the window.
        mix: [3, channels]; turns RGB into the picture's channels.

    Returns:
        Float [rows, columns] for each channel, in levels of 255. Bars that overlap add up.
    """
    bar = bars(car)
    lit_dots = jnp.asarray(GLYPHS)[_glyph_indices(score)].transpose(1, 0, 2).reshape(GLYPH_ROWS, -1)

    # Each bar, and each row of dots, is separable: a vertical profile times a horizontal one.
    vertical = [
        *_coverage(edges.rows, bar.top, bar.bottom),
        *_coverage(edges.rows, DOT_TOPS, DOT_TOPS + DOT_HEIGHT),
    ]
    horizontal = [
        *_coverage(edges.columns, bar.left, bar.right),
        *(lit_dots @ _coverage(edges.columns, DOT_LEFTS, DOT_LEFTS + DOT_WIDTH)),
    ]
    shapes = [down[:, None] * across for down, across in zip(vertical, horizontal, strict=True)]
    white_dots = np.full((GLYPH_ROWS, 3), 255, np.float32)
    colours = np.concatenate([BAR_COLOURS, white_dots]) @ mix
    return [_weighted_sum(channel, shapes) for channel in colours.T]


def _weighted_sum(levels: np.ndarray, shapes: list[Array]) -> Array:
    """Add up the shapes of one channel, each at its level.

    Written out, the sum fuses into one loop, which beats a batch of tiny matrix products.
    """
    terms = [level * shape for level, shape in zip(levels, shapes, strict=True) if level]
    return functools.reduce(operator.add, terms)


def _glyph_indices(score: Array) -> Array:
    """Spell a score as [4] indices into GLYPHS, with leading zeros."""
    digits = jnp.round(jnp.abs(score)).astype(jnp.int32) // PLACE_VALUES % 10
    return jnp.where((score < 0) & (np.arange(len(PLACE_VALUES)) == 0), MINUS, digits)


def _coverage(edges: np.ndarray, low: Array | np.ndarray, high: Array | np.ndarray) -> Array:
    """Compute the share of each pixel that lies in each interval, as [intervals, pixels]."""
    inside = jnp.minimum(high[:, None], edges[1:]) - jnp.maximum(low[:, None], edges[:-1])
    return jnp.maximum(inside, 0) / (edges[1] - edges[0])
