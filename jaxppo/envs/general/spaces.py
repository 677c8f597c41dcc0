"""An environment's spaces as plain data, so that a run can be played without importing it.

The record of an observation space is one of:

    {"count": 5, "start": 0}                  a `Discrete`
    {"shape": [...], "picture": true or false, "frame_dtype": "uint8" or "float32"}    a `Box`

A `Box` may also have an "offset" to subtract, and a "white" level at which it is scaled to 255 and
rounded. The record of an action space is the same for a `Discrete`, and otherwise has "low",
"high" and "dtype".
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from jaxppo.errors import UsageError
from jaxppo.fields import Values

# An axis that is longer than this does not hold colours.
MOST_CHANNELS = 4
# Unless they are bytes, arrays with a shorter side than these are more likely tables than pictures.
LEAST_SIDE, LEAST_SIDE_WITHOUT_CHANNELS = 8, 16
# People write a range this wide, or their type's largest number, to mean that there is no bound.
UNBOUNDED_WIDTH = 1e9


def record_spaces(env: gymnasium.Env, name: str, kind: str, channels: str) -> Values:
    """Describe an environment's spaces, or refuse them. `kind` is the `observation` setting."""
    seen, acted = env.observation_space, env.action_space
    for role, space in ("observation", seen), ("action", acted):
        if type(space).__module__.startswith("gym."):
            raise UsageError(f"{name} has the old Gym API, and its spaces; port it to Gymnasium")
        if not isinstance(space, Box | Discrete):
            raise UsageError(
                f"{name} has a {type(space).__name__} {role} space; only Box and Discrete are "
                "supported"
            )
    if isinstance(acted, Box) and not _is_bounded_and_real(acted):
        raise UsageError(f"{name}'s actions must be bounded real numbers, unlike {acted}")
    if kind == "picture" and not 2 <= len(seen.shape or ()) <= 4:
        raise UsageError(f"--observation picture needs a Box of two to four axes, not {seen}")
    observation = _record_box(seen, kind, channels) if isinstance(seen, Box) else _record(seen)
    renders = "rgb_array" in [env.render_mode, *env.metadata.get("render_modes", ())]
    return {"observation": observation, "action": _record(acted), "renders": renders}


def require_recorded_spaces(env: gymnasium.Env, name: str, recorded: Values) -> None:
    """Refuse an environment whose spaces are not those that a run was trained on."""
    seen, observation = env.observation_space, recorded["observation"]
    if "count" in observation:
        same = isinstance(seen, Discrete) and _record(seen) == observation
    else:
        same = isinstance(seen, Box) and list(seen.shape) == observation["shape"]
    acted = env.action_space
    if not (same and isinstance(acted, Box | Discrete) and _record(acted) == recorded["action"]):
        raise UsageError(
            f"{name}'s spaces have changed: they are {seen} and {acted}, and the run has "
            f"{observation} and {recorded['action']}"
        )


def _record(space: gymnasium.Space) -> Values:
    if isinstance(space, Discrete):
        return {"count": int(space.n), "start": int(space.start)}
    assert isinstance(space, Box)
    return {"low": space.low.tolist(), "high": space.high.tolist(), "dtype": space.dtype.name}


def _is_bounded_and_real(space: Box) -> bool:
    if space.dtype.kind != "f":
        return False
    if np.abs([space.low, space.high]).max() >= np.finfo(space.dtype.name).max:
        return False
    return bool(np.all(space.high.astype(float) / 2 - space.low / 2 < UNBOUNDED_WIDTH / 2))


def _record_box(space: Box, kind: str, channels: str) -> Values:
    is_picture = _looks_like_a_picture(space, channels) if kind == "auto" else kind == "picture"
    record: Values = {"shape": list(space.shape), "picture": is_picture, "frame_dtype": "float32"}
    if is_picture and space.dtype == bool:
        return record | {"frame_dtype": "uint8", "white": 1}
    if is_picture and space.dtype == np.uint8 and space.high.max() == 255:
        return record | {"frame_dtype": "uint8"}
    # float32 would round away the differences within a narrow range that is far from zero.
    low, high = space.low.astype(float), space.high.astype(float)
    with np.errstate(over="ignore", invalid="ignore"):
        is_far = np.minimum(np.abs(low), np.abs(high)) > high - low
    if is_far.any() and space.dtype != bool:
        record["offset"] = np.where(is_far, space.low, 0).tolist()
    return record


def _looks_like_a_picture(space: Box, channels: str) -> bool:
    shape = space.shape
    if not 2 <= len(shape) <= 4 or max(shape[-3:]) <= MOST_CHANNELS:
        return False
    if len(shape) == 2:
        has_bytes = space.dtype == np.uint8 and space.high.max() == 255
        has_one_range = space.is_bounded() and np.all(space.high == space.high.max())
        return bool(has_bytes or (has_one_range and min(shape) >= LEAST_SIDE_WITHOUT_CHANNELS))
    if space.dtype in (np.uint8, bool):
        return True
    first = channels_first(shape, channels)
    return first is not None and min(shape[-2:] if first else shape[-3:-1]) >= LEAST_SIDE


def channels_first(shape: tuple[int, ...], channels: str) -> bool | None:
    """Return whether a picture's channels come before its sides, or None if that is unclear."""
    if channels != "auto":
        return channels == "first"
    first, middle, last = shape[-3:]
    if (first <= MOST_CHANNELS) != (last <= MOST_CHANNELS):
        return first <= MOST_CHANNELS
    if first > MOST_CHANNELS and first != last and middle in (first, last):
        return middle == last  # the sides of a picture are often equal
    return None
