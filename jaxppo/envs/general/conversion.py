"""From an environment's observations to the agent's frames, and from its actions to theirs."""

import math

import cv2
import numpy as np
from gymnasium.spaces import Discrete

from jaxppo.envs.general.spaces import channels_first
from jaxppo.errors import UsageError
from jaxppo.fields import Values
from jaxppo.specs import ActionSpec, ArraySpec, ContinuousActions, DiscreteActions
from jaxppo.types import NumPyOrJax


class OneHot:
    """Turns a `Discrete` observation into a one-hot vector."""

    def __init__(self, space: Values) -> None:
        self.count, self.start = space["count"], space["start"]
        self.frame = ArraySpec((self.count,))
        self.description = f"frames of {self.count}"

    def __call__(self, observation: NumPyOrJax, previous: object = None) -> np.ndarray:
        """Return the frame [count], or refuse an observation that is not in the space."""
        frame = np.arange(self.start, self.start + self.count) == _checked(observation, ())
        if not frame.any():
            space = Discrete(self.count, start=self.start)
            raise UsageError(f"the observation {observation} is not in its space, {space}")
        return frame.astype(np.float32)


class Vector:
    """Turns a `Box` observation into a flat float32 vector. Its bounds need not be true."""

    def __init__(self, space: Values) -> None:
        self.shape = tuple(space["shape"])
        self.offset = np.array(space["offset"]) if "offset" in space else None
        self.frame = ArraySpec((math.prod(self.shape),))
        self.description = f"frames of {self.frame.size}"

    def __call__(self, observation: NumPyOrJax, previous: object = None) -> np.ndarray:
        """Return the frame [size], or refuse an observation of another shape."""
        values = _checked(observation, self.shape)
        return (values if self.offset is None else values - self.offset).astype(np.float32).ravel()


class Picture:
    """Turns a `Box` observation into a picture [channels, height, width], scaled down to fit.

    It may be [H, W], [H, W, C] or [C, H, W], or a stack of the last two, whose channels are joined.
    """

    def __init__(self, space: Values, channels: str, longest_side: int) -> None:
        self.shape, self.white = tuple(space["shape"]), space.get("white")
        self.offset = np.array(space["offset"]) if "offset" in space else None
        first = len(self.shape) == 2 or channels_first(self.shape, channels)
        if first is None:
            raise UsageError(
                f"in pictures of shape {self.shape} the channels could be either axis; give "
                "--channels first, --channels last, or --observation vector"
            )
        self.channels_last = not first
        self.sides = self.shape[-2:] if first else self.shape[-3:-1]
        scale = min(longest_side / max(self.sides), 1)
        height, width = (max(round(side * scale), 1) for side in self.sides)
        depth = math.prod(self.shape) // math.prod(self.sides)
        self.frame = ArraySpec((depth, height, width), space["frame_dtype"])
        self.description = f"frames of {depth}x{height}x{width}"
        if scale < 1:
            self.description += f", scaled down from {self.sides[0]}x{self.sides[1]}"

    def __call__(self, observation: NumPyOrJax, previous: object = None) -> np.ndarray:
        """Return the frame, or refuse an observation that it could not hold."""
        pixels = self._in_frame_type(_checked(observation, self.shape))
        if self.channels_last:
            pixels = np.moveaxis(pixels, -1, -3)
        planes = pixels.reshape(-1, *self.sides)
        if planes.shape == self.frame.shape:
            return planes.copy()
        _, height, width = self.frame.shape
        return np.array(
            [cv2.resize(x, (width, height), interpolation=cv2.INTER_AREA) for x in planes]
        )

    def _in_frame_type(self, pixels: np.ndarray) -> np.ndarray:
        if self.frame.dtype == "float32":
            return (pixels if self.offset is None else pixels - self.offset).astype(np.float32)
        if pixels.dtype == np.uint8 and self.white in (None, 255):
            return pixels
        if self.white is not None:
            return np.clip(pixels * (255 / self.white), 0, 255).round().astype(np.uint8)
        # Bytes were declared, and something else came. That is fine as long as nothing is lost.
        with np.errstate(invalid="ignore"):
            as_bytes = pixels.astype(np.uint8)
        if not np.array_equal(as_bytes, pixels):
            raise UsageError(
                f"an observation has {pixels.dtype} values from {pixels.min():g} to "
                f"{pixels.max():g}, which its space, Box(0, 255, {self.shape}, uint8), cannot "
                "hold; declare it as float32"
            )
        return as_bytes


def observation_converter(
    space: Values, channels: str, longest_side: int
) -> OneHot | Vector | Picture:
    """Return the converter for a recorded observation space."""
    if "count" in space:
        return OneHot(space)
    return Picture(space, channels, longest_side) if space["picture"] else Vector(space)


def _checked(observation: NumPyOrJax, shape: tuple[int, ...]) -> np.ndarray:
    """Return an observation as an array of `shape`. Axes of length 1 may be missing or extra."""
    array = np.asarray(observation)
    if array.shape == shape and array.dtype.kind in "buif":
        return array
    if array.dtype.kind not in "buif":
        raise UsageError(f"expected observations of numbers, not {str(observation)[:80]}")
    if array.squeeze().shape != tuple(side for side in shape if side != 1):
        raise UsageError(f"expected observations of {shape}, not {array.shape}")
    return array.reshape(shape)


class ActionConverter:
    """Turns the agent's actions into ones that are inside an environment's action space."""

    def __init__(self, space: Values) -> None:
        self.start = space.get("start")
        self.spec: ActionSpec
        if self.start is not None:
            self.spec = DiscreteActions(space["count"])
        else:
            self.dtype = np.dtype(space["dtype"])
            # The width of a float16 range may not fit in a float16.
            wide_enough = np.promote_types(self.dtype, np.float32)
            self.low, self.high = np.array([space["low"], space["high"]], wide_enough)
            self.spec = ContinuousActions(self.low.size)

    def __call__(self, action: np.ndarray) -> NumPyOrJax:
        """Convert one action or a batch: an index to a choice, or [-1, 1] to the space's bounds."""
        if self.start is not None:
            return (action.astype(np.int64) + self.start).tolist()
        shaped = action.reshape(action.shape[:-1] + self.low.shape)
        scaled = self.low + (shaped + 1) / 2 * (self.high - self.low)
        return np.asarray(scaled.clip(self.low, self.high), self.dtype)
