"""Seven looks of the same game, from LUSR (Xing et al., 2021, arXiv:2102.05714). No JAX here."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from jaxppo.envs.car_racing import constants as c

Colour = tuple[float, float, float]

RED = 0.8, 0.0, 0.0
BAR_WIDTH = 0.075 * c.WINDOW_WIDTH
# The blob is fixed to the car: this far to its right, and this far ahead.
BLOB_RIGHT, BLOB_AHEAD = (21.0, 29.0), (7.6, 15.6)


class Domain(NamedTuple):
    """Colours are RGB from 0 to 1."""

    ground: Colour
    grass: Colour
    road: Colour
    hull: Colour
    bars: bool = False
    blob: bool = False


_GREY, _SLATE, _PINK = (0.4, 0.4, 0.4), (0.3, 0.4, 0.5), (1.0, 0.42, 0.62)
DOMAINS = {
    "source": Domain((0.4, 0.8, 0.4), (0.4, 0.9, 0.4), _GREY, RED),
    "seen-1": Domain((0.8, 0.8, 0.4), (0.8, 0.9, 0.4), _GREY, (0.0, 0.58, 0.71)),
    "seen-2": Domain((0.95, 0.62, 0.53), (0.95, 0.72, 0.53), _SLATE, (0.0, 0.8, 0.0)),
    "seen-3": Domain((0.3, 0.63, 0.7), (0.4, 0.63, 0.7), _GREY, (1.0, 0.4, 0.0), bars=True),
    "seen-4": Domain((0.54, 0.67, 0.89), (0.44, 0.67, 0.89), _GREY, _PINK, blob=True),
    "unseen-1": Domain((0.5, 0.7, 0.6), (0.5, 0.8, 0.6), _GREY, RED),
    "unseen-2": Domain((0.3, 0.63, 0.7), (0.4, 0.63, 0.7), _SLATE, _PINK, bars=True, blob=True),
}
SOURCE = DOMAINS["source"]


def levels(colour: Colour) -> np.ndarray:
    return np.round(np.multiply(colour, 255)).astype(np.float32)


def overlay(
    domain: Domain, planes: Sequence[Any], edges: Sequence[np.ndarray], zoom: Any, mix: np.ndarray
) -> Sequence[Any]:
    """Each channel with the domain's blob and bars on it, in NumPy or JAX.

    `edges` are those of the rows and columns in the window, and `mix` turns RGB into the channels.
    """
    rows, columns = edges
    if domain.blob:
        down = _share(rows, *(c.CAMERA_Y - y * zoom for y in reversed(BLOB_AHEAD)))
        blob = down[:, None] * _share(columns, *(c.CAMERA_X + x * zoom for x in BLOB_RIGHT))
        planes = [x + blob * (red - x) for x, red in zip(planes, levels(RED) @ mix, strict=True)]
    if domain.bars:
        across = 1 - _share(columns, BAR_WIDTH, c.WINDOW_WIDTH - BAR_WIDTH)
        planes = [x * (1 - _share(rows, 0, c.DASHBOARD_TOP)[:, None] * across) for x in planes]
    return planes


def _share(edges: np.ndarray, low: Any, high: Any) -> Any:
    """How much of each pixel lies between two lines."""
    starts, width = edges[:-1], edges[1] - edges[0]
    return ((high - starts) / width).clip(0, 1) - ((low - starts) / width).clip(0, 1)


def zoom_at(seconds: Any) -> Any:
    """Window pixels per world unit. The camera closes in over the first second."""
    return c.FIRST_ZOOM + (c.FINAL_ZOOM - c.FIRST_ZOOM) * seconds.clip(max=1)


def dress(env: gymnasium.Env, domain: Domain) -> None:
    """Make Gymnasium's CarRacing draw itself in a domain. Its tracks and rules stay as they are."""
    world: Any = env.unwrapped
    world.bg_color, world.grass_color, world.road_color = map(levels, domain[:3])
    draw = world._render

    def dressed(mode: str) -> Any:
        world.car.hull.color = domain.hull
        frame = draw(mode)
        if not isinstance(frame, np.ndarray):
            return frame
        rows = np.linspace(0, c.WINDOW_HEIGHT, frame.shape[0] + 1)
        columns = np.linspace(0, c.WINDOW_WIDTH, frame.shape[1] + 1)
        zoom = zoom_at(np.float64(world.t))
        planes = overlay(domain, list(frame.transpose(2, 0, 1)), (rows, columns), zoom, np.eye(3))
        return np.stack(planes, axis=-1).round().astype(np.uint8)

    world._render = dressed
