"""Training rewards for progress along the lap, and an early end to a lap that is lost.

They come from the simulator's state, which the policy never sees. The functions take NumPy or JAX
scalars, so that the device and the host share them.
"""

from dataclasses import dataclass
from typing import NamedTuple

from jaxppo.envs.car_racing.sim import constants as c
from jaxppo.fields import Needs, setting
from jaxppo.types import NumPyOrJax, Observation, TimeStep

# What a tile pays on a track of the usual length.
TILE_REWARD = c.LAP_REWARD / 300
# A wheel further on than this many tiles is on another stretch of road that crosses this one.
LONGEST_SKIP = 40

_SHAPING = Needs(lambda run: run.shaping, "without --shaping")


@dataclass(frozen=True, kw_only=True)
class ShapingConfig:
    """What the agent learns from in place of the game's own reward."""

    reward_scale: float = setting(0.02, "training rewards are multiplied by this", low=0)
    shaping: bool = setting(
        True, "reward progress along the lap, and end a training episode once its lap is lost"
    )
    lost_lap_penalty: float = setting(
        30.0, "the cost of skipping a tile or stalling", low=0, needs=_SHAPING
    )
    grass_penalty: float = setting(
        0.5, "the cost of each wheel on the grass, at each step", low=0, needs=_SHAPING
    )
    patience: int = setting(
        80, "the frames without progress after which a lap counts as lost", low=1, needs=_SHAPING
    )


class Standing(NamedTuple):
    """Where the car is on its lap."""

    frontier: NumPyOrJax  # the first tile not yet touched
    lead: NumPyOrJax  # how far the car is past that tile's near edge
    rearmost: NumPyOrJax  # the lowest tile under a wheel, or -1
    wheels_off: NumPyOrJax  # how many are on the grass
    frames: NumPyOrJax  # since the episode began


class Progress(NamedTuple):
    """What shaping keeps from one step to the next."""

    position: NumPyOrJax  # along the lap, in tiles
    frontier: NumPyOrJax
    advanced_at: NumPyOrJax  # the frame at which the frontier last moved


def plain_step(
    config: ShapingConfig,
    frame: Observation,
    reward: NumPyOrJax,
    terminated: NumPyOrJax,
    truncated: NumPyOrJax,
) -> TimeStep:
    """Return the game's own outcome as a time step, with no shaping but the scale."""
    over = terminated | truncated
    return TimeStep(frame, reward * config.reward_scale, terminated, truncated, reward, over)


def progress_of(standing: Standing) -> Progress:
    """Measure the position along the lap, which is smooth where the game's reward jumps."""
    xp = standing.lead.__array_namespace__()
    position = standing.frontier + xp.clip(standing.lead / c.TILE_LENGTH, -3, 1)
    return Progress(position, standing.frontier, advanced_at=standing.frames)


def shape(
    config: ShapingConfig,
    before: Progress,
    standing: Standing,
    step: TimeStep,
    finished: NumPyOrJax,
) -> tuple[Progress, TimeStep]:
    """Pay a step for its progress, and end the episode if its lap is lost."""
    xp = standing.lead.__array_namespace__()
    now = progress_of(standing)
    advanced_at = xp.where(now.frontier > before.frontier, now.advanced_at, before.advanced_at)
    beyond = standing.rearmost - standing.frontier
    skipped = (beyond > 0) & (beyond < LONGEST_SKIP)
    stalled = standing.frames - advanced_at >= config.patience
    lost = (skipped | stalled | step.terminated) & ~finished
    reward = TILE_REWARD * (now.position - before.position)
    reward -= config.grass_penalty * standing.wheels_off + config.lost_lap_penalty * lost
    # The picture does not show the finish coming, so a finished lap is bootstrapped.
    truncated = (step.truncated | finished) & ~lost
    shaped = step._replace(
        reward=reward * config.reward_scale,
        terminated=lost,
        truncated=truncated,
        game_over=lost | truncated,
    )
    return now._replace(advanced_at=advanced_at), shaped
