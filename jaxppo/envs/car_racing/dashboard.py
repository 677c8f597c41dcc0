"""The strip under the picture: seven bars and the score."""

import functools
import operator

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxppo.envs.car_racing import constants as c
from jaxppo.envs.car_racing.dynamics import Car

BAR_COLOURS = np.array(
    [(255, 255, 255), *2 * [(0, 0, 255)], *2 * [(51, 0, 255)], (0, 255, 0), (255, 0, 0)], np.float32
)
# Window pixels per unit of speed, of each wheel's spin, of steering angle and of yaw rate.
BAR_SCALE = np.array([0.4, 0.2, 0.2, 0.2, 0.2, -250, -20], np.float32)

# 0 to 9 and the minus sign, each three dots wide and five high.
DIGITS = "75557 26222 71747 71717 55711 74717 74757 71222 75757 75717 00700"
GLYPHS = np.array(
    [[[int(row) >> shift & 1 for shift in (2, 1, 0)] for row in glyph] for glyph in DIGITS.split()],
    np.float32,
)
MINUS = 10
SCORE_COLUMNS = (16 + 23 * np.arange(4)[:, None] + 6.4 * np.arange(3)).ravel(), 6.4
SCORE_ROWS = 733 + 6.0 * np.arange(5), 6.0


def bars(car: Car) -> tuple[Array, Array, Array, Array]:
    """The left, right, top and bottom of each bar, in whole window pixels as pygame fills them."""
    speed = jnp.sqrt(car.vx**2 + car.vy**2)
    value = jnp.concatenate([speed[None], car.spin, car.steering[None], car.yaw_rate[None]])
    upright = np.arange(7) < len(c.UPRIGHT_LEFT)
    length = value * BAR_SCALE
    x = np.array(c.UPRIGHT_LEFT + c.LEVEL_BASE, np.float32)
    y = np.where(upright, c.UPRIGHT_BASE, c.LEVEL_BOTTOM).astype(np.float32)
    far_x = jnp.floor(x + jnp.where(upright, c.BAR_WIDTH, length))
    far_y = jnp.floor(jnp.where(upright, y - length, c.LEVEL_TOP))
    shown = jnp.abs(value) > 1e-4
    left, right = jnp.minimum(x, far_x), jnp.maximum(x, far_x) + 1
    top, bottom = jnp.minimum(y, far_y), jnp.minimum(jnp.maximum(y, far_y) + 1, c.WINDOW_HEIGHT)
    return tuple(
        jnp.where(shown, edge, base)
        for edge, base in ((left, x), (right, x), (top, y), (bottom, y))
    )  # type: ignore[return-value]


def bar_lengths(car: Car) -> Array:
    """What `preprocess.read_bars` reads from a frame of this car, without drawing the frame."""
    left, right, top, bottom = bars(car)
    upright = len(c.UPRIGHT_LEFT)
    level = (left + right)[upright:] - 2 * np.array(c.LEVEL_BASE, np.float32)
    return jnp.concatenate([(bottom - top)[:upright], level])


def draw(
    car: Car, score: Array, rows: np.ndarray, columns: np.ndarray, mix: np.ndarray
) -> list[Array]:
    """[rows, columns] for each channel, given the pixels' edges in the window and an RGB mix."""
    left, right, top, bottom = bars(car)
    (dot_x, width), (dot_y, height) = SCORE_COLUMNS, SCORE_ROWS
    dots = jnp.asarray(GLYPHS)[_digits(score)].transpose(1, 0, 2).reshape(5, -1)
    # Each bar, and each row of dots, is a column profile times a row profile. Written out, their
    # sum fuses into one loop, which beats a batch of tiny matrix products.
    down = [*_covered(rows, top, bottom), *_covered(rows, dot_y, dot_y + height)]
    across = [*_covered(columns, left, right), *dots @ _covered(columns, dot_x, dot_x + width)]
    shapes = [a[:, None] * b for a, b in zip(down, across, strict=True)]
    colours = np.concatenate([BAR_COLOURS, np.full((5, 3), 255, np.float32)]) @ mix
    return [
        functools.reduce(operator.add, [k * x for k, x in zip(channel, shapes, strict=True) if k])
        for channel in colours.T
    ]


def _digits(score: Array) -> Array:
    digits = jnp.round(jnp.abs(score)).astype(jnp.int32) // np.array([1000, 100, 10, 1]) % 10
    return jnp.where((score < 0) & (np.arange(4) == 0), MINUS, digits)


def _covered(edges: np.ndarray, low: Array | np.ndarray, high: Array | np.ndarray) -> Array:
    """[intervals, pixels]: the share of each pixel that lies in each interval."""
    inside = jnp.minimum(high[:, None], edges[1:]) - jnp.maximum(low[:, None], edges[:-1])
    return jnp.maximum(inside, 0) / (edges[1] - edges[0])
