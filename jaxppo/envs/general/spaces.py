"""An environment's spaces as plain data, so that a run can be played without importing it."""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from jaxppo.errors import UsageError
from jaxppo.types import Spec

Description = dict[str, Any]
MOST_CHANNELS = 4


def of_gymnasium(env: gymnasium.Env, name: str) -> Description:
    seen, acted = env.observation_space, env.action_space
    for role, space in (("observation", seen), ("action", acted)):
        if not isinstance(space, spaces.Box | spaces.Discrete):
            raise UsageError(
                f"{name} has a {type(space).__name__} {role} space; only Box and Discrete are "
                "supported"
            )
    if isinstance(acted, spaces.Box) and not (acted.is_bounded() and acted.dtype.kind == "f"):
        raise UsageError(f"{name}'s actions must be bounded real numbers, unlike {acted}")
    return {
        "observation": _discrete(seen) if isinstance(seen, spaces.Discrete) else _observed(seen),
        "action": _discrete(acted) if isinstance(acted, spaces.Discrete) else _bounds(acted),
        "renders": "rgb_array" in env.metadata.get("render_modes", ()),
    }


def of_spec(spec: Spec) -> Description:
    """A device environment's frames and actions are the agent's own."""
    box = spaces.Box(-1, 1, (spec.action_size,))
    return {
        "observation": {"shape": list(spec.frame_shape), "white": 255 if spec.is_picture else 0},
        "action": _discrete(spaces.Discrete(spec.action_size)) if spec.discrete else _bounds(box),
        "renders": False,
    }


def _discrete(space: Any) -> Description:
    return {"count": int(space.n), "start": int(space.start)}


def _bounds(space: Any) -> Description:
    return {"low": space.low.tolist(), "high": space.high.tolist(), "dtype": space.dtype.name}


def _observed(space: Any) -> Description:
    """`white` is a picture's brightest value, and 0 for anything else, which is flattened."""
    white = float(space.high.max())
    is_picture = len(space.shape) >= 3 or (len(space.shape) == 2 and white == 255)
    is_picture &= bool(space.low.min() == 0 and white <= 255)
    if is_picture and len(space.shape) > 3:
        raise UsageError(
            f"pictures of shape {space.shape} have too many axes; to stack frames use --frame-stack"
        )
    return {"shape": list(space.shape), "white": white if is_picture else 0}


def channels_first(shape: list[int], channels: str) -> bool:
    if channels != "auto":
        return channels == "first"
    first, middle, last = shape
    if (first <= MOST_CHANNELS) != (last <= MOST_CHANNELS):
        return first <= MOST_CHANNELS
    if first > MOST_CHANNELS and first != last and middle in (first, last):
        return middle == last
    raise UsageError(
        f"in pictures of shape {tuple(shape)} the channels could be either axis; give "
        "--channels first or --channels last"
    )


def frame_shape(observation: Description, channels: str, longest: int) -> tuple[int, ...]:
    if "count" in observation:
        return (observation["count"],)
    shape = observation["shape"]
    if not observation["white"]:
        return (math.prod(shape),)
    if len(shape) == 2:
        depth, sides = 1, shape
    else:
        depth, *sides = shape if channels_first(shape, channels) else np.roll(shape, 1).tolist()
    scale = min(longest / max(sides), 1)
    return depth, *(max(round(side * scale), 1) for side in sides)
