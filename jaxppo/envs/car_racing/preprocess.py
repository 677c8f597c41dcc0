"""From a CarRacing frame, whatever drew it, to the policy's input."""

from typing import Any

import cv2
import numpy as np

from jaxppo.envs.car_racing.sim import constants as c
from jaxppo.envs.car_racing.sim.camera import car_box, scene_rows
from jaxppo.types import LUMA

GREY_MIX = np.array(LUMA, np.float32)[:, None]
# Halfway between the greys of road and grass, and half their difference.
GREY_CENTRE, GREY_SPREAD = 135.0, 35.0
# A typical length of each bar in window pixels, and what an upright one has at racing speed.
BAR_SPREAD = np.array([12, 12, 12, 12, 12, 30, 30], np.float32)
BAR_CENTRE = np.array([28, 28, 28, 28, 28, 0, 0], np.float32)

_PIXEL_WIDTH, _PIXEL_HEIGHT = c.WINDOW_WIDTH / c.FRAME_SIZE, c.WINDOW_HEIGHT / c.FRAME_SIZE
_UPRIGHT_COLUMNS = [int((left + c.BAR_WIDTH / 2) / _PIXEL_WIDTH) for left in c.UPRIGHT_LEFT]
_LEVEL_ROW = int((c.LEVEL_TOP + c.LEVEL_BOTTOM) / 2 / _PIXEL_HEIGHT)
_STEERING_COLUMN, _GYRO_COLUMN = (round(base / _PIXEL_WIDTH) for base in c.LEVEL_BASE)
_LEVEL_REACH = c.FRAME_SIZE - _GYRO_COLUMN
_FULL = 255 - c.SCALING_LOSS


def shrink(frame: np.ndarray, size: int, picture: str) -> np.ndarray:
    """An RGB frame as uint8 [channels, size, size]."""
    if picture == "scene":
        return sample_scene(frame, size)
    frame = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) if picture == "grey" else frame
    small = cv2.resize(frame, (size, size), interpolation=cv2.INTER_AREA)
    return small.reshape(size, size, -1).transpose(2, 0, 1)


def sample_scene(frame: Any, size: int) -> Any:
    """The nearest pixels above the dashboard, in NumPy or JAX."""
    rows, columns = (np.arange(size) * n // size for n in (scene_rows(len(frame)), len(frame)))
    return frame[rows][:, columns].transpose(2, 0, 1)


def area_weights(size: int) -> np.ndarray:
    """[size, 96]: what each row or column of a frame gives to each of a smaller picture."""
    edges = np.linspace(0, c.FRAME_SIZE, size + 1)[:, None] - np.arange(c.FRAME_SIZE)
    return (np.diff(edges.clip(0, 1), axis=0) * size / c.FRAME_SIZE).astype(np.float32)


def read_bars(frame: np.ndarray) -> np.ndarray:
    """The dashboard's seven bars in window pixels: a bar's brightness adds up to its length."""
    upright = frame[scene_rows(c.FRAME_SIZE) :, _UPRIGHT_COLUMNS, 2].sum(axis=0) * _PIXEL_HEIGHT
    level = [
        frame[_LEVEL_ROW, base : base + _LEVEL_REACH, channel].sum(dtype=float)
        - frame[_LEVEL_ROW, base - _LEVEL_REACH : base, channel].sum(dtype=float)
        for base, channel in ((_STEERING_COLUMN, 1), (_GYRO_COLUMN, 0))
    ]
    lengths = np.concatenate([upright, np.multiply(level, _PIXEL_WIDTH)]) / _FULL
    return lengths.round().astype(np.float32)


def features(scene: Any, bars: Any) -> Any:
    """One vector from the grey picture above the dashboard and the bars, in NumPy or JAX."""
    xp, size = bars.__array_namespace__(), scene.shape[-1]
    top, bottom, left, right = car_box(size, size)
    gain = np.full(scene.shape, 1 / GREY_SPREAD, np.float32)
    gain[:, top:bottom, left:right] = 0
    pixels = (scene.astype(np.float32) - GREY_CENTRE) * gain
    return xp.concat([pixels.reshape(-1), (bars - BAR_CENTRE) / BAR_SPREAD])
