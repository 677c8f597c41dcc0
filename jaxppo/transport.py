"""A time step's numbers as one array, for a trip between processes or to a device.

Each message or upload has a fixed cost, which exceeds a whole step of a simple environment
(`benchmarks/general.py`).
"""

from collections.abc import Sequence

from jaxppo.types import NumPyOrJax, Observation, TimeStep

# Reward, terminated, truncated, raw reward and game over. The values of `info` follow them.
FIXED_NUMBERS = 5


def numbers_of(step: TimeStep, info_names: Sequence[str]) -> tuple[NumPyOrJax, ...]:
    """Return every field of a time step but its frame, in the order that `from_numbers` takes."""
    fixed = step.reward, step.terminated, step.truncated, step.raw_reward, step.game_over
    return (*fixed, *(step.info[name] for name in info_names)) if info_names else fixed


def from_numbers(frame: Observation, numbers: NumPyOrJax, info_names: Sequence[str]) -> TimeStep:
    """Make a time step again from float32 numbers [FIXED_NUMBERS + len(info_names), N]."""
    reward, terminated, truncated, raw_reward, game_over, *info = numbers
    named = dict(zip(info_names, info, strict=True))
    return TimeStep(frame, reward, terminated > 0, truncated > 0, raw_reward, game_over > 0, named)
