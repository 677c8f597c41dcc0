"""Training rewards and early endings, from the simulator's state. The policy never sees it.

The functions take NumPy or JAX scalars, so that the `jax` and `subprocess` backends share them.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

from jaxppo.envs.car_racing.sim import constants as c
from jaxppo.types import TimeStep

if TYPE_CHECKING:
    from jaxppo.envs.car_racing.config import RacingConfig

# What a tile pays on a track of the usual length.
TILE_REWARD = c.LAP_REWARD / 300
# A wheel further on than this is on another stretch of road that crosses this one.
LONGEST_SKIP = 40


class Standing(NamedTuple):
    frontier: Any  # the first tile not yet touched
    lead: Any  # how far the car is past that tile's near edge
    rearmost: Any  # the lowest tile under a wheel, or -1
    wheels_off: Any
    frames: Any


class Memory(NamedTuple):
    position: Any
    frontier: Any
    advanced_at: Any


def remember(standing: Standing) -> Memory:
    """Position along the lap is smooth, where the game's own reward jumps at each tile."""
    xp = standing.lead.__array_namespace__()
    position = standing.frontier + xp.clip(standing.lead / c.TILE_LENGTH, -3, 1)
    return Memory(position, standing.frontier, standing.frames)


def shape(
    config: "RacingConfig", memory: Memory, standing: Standing, step: TimeStep, finished: Any
) -> tuple[Memory, TimeStep]:
    """Pay for progress, and end the episode once its lap is lost."""
    xp = standing.lead.__array_namespace__()
    now = remember(standing)
    advanced_at = xp.where(now.frontier > memory.frontier, now.advanced_at, memory.advanced_at)
    beyond = standing.rearmost - standing.frontier
    skipped = (beyond > 0) & (beyond < LONGEST_SKIP)
    stalled = standing.frames - advanced_at >= config.patience
    lost = (skipped | stalled | step.terminated) & ~finished
    reward = TILE_REWARD * (now.position - memory.position)
    reward -= config.grass_penalty * standing.wheels_off + config.lost_lap_penalty * lost
    # The picture does not show the finish coming, so a finished lap is bootstrapped.
    truncated = (step.truncated | finished) & ~lost
    shaped = TimeStep(
        step.frame, reward * config.reward_scale, lost, truncated, step.raw_reward, lost | truncated
    )
    return now._replace(advanced_at=advanced_at), shaped


class Tally(NamedTuple):
    """Kept frame by frame, for the settings that add to a reward or end a stall."""

    bonus: Any  # in this step
    idle: Any  # frames since the last new tile


def count(
    config: "RacingConfig", tally: Tally, reward: Any, speed: Any, on_road: Any, finished: Any
) -> Tally:
    """After one frame that paid `reward`."""
    bonus = config.speed_bonus * speed + config.lap_bonus * finished
    bonus += config.road_bonus * on_road - config.off_road_penalty * ~on_road
    if not config.shaping:
        bonus += (config.least_reward - reward) * (reward < config.least_reward)
    return Tally(tally.bonus + bonus, (tally.idle + 1) * (reward <= 0))


def settle(config: "RacingConfig", tally: Tally, step: TimeStep) -> TimeStep:
    step = step._replace(reward=step.reward + tally.bonus * config.reward_scale)
    if not config.stall_frames:
        return step
    stalled = (tally.idle >= config.stall_frames) & ~step.game_over
    return step._replace(terminated=step.terminated | stalled, game_over=step.game_over | stalled)
