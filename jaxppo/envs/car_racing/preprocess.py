"""From a CarRacing frame, whatever drew it, to the policy's input."""

import math
from typing import Any

import cv2
import numpy as np

from jaxppo.envs.car_racing import constants as c

LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)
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


def scene_rows(height: int) -> int:
    """How many rows of a frame lie above the dashboard."""
    return height * c.DASHBOARD_TOP // c.WINDOW_HEIGHT


def car_box(height: int, width: int) -> tuple[int, int, int, int]:
    """The top, bottom, left and right of the pixels in which the car can appear."""
    down, across = height / c.WINDOW_HEIGHT, width / c.WINDOW_WIDTH
    return (
        math.floor((c.CAMERA_Y - c.CAR_REACH_Y) * down),
        math.ceil((c.CAMERA_Y + c.CAR_REACH_Y) * down),
        math.floor((c.CAMERA_X - c.CAR_REACH_X) * across),
        math.ceil((c.CAMERA_X + c.CAR_REACH_X) * across),
    )


def shrink(frame: np.ndarray, size: int) -> np.ndarray:
    """An RGB frame as grey uint8 [1, size, size]."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (size, size), interpolation=cv2.INTER_AREA)[None]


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
