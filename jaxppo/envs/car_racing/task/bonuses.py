"""Terms that are added to the reward frame by frame, as many CarRacing scripts do.

The functions take NumPy or JAX scalars, so that the device and the host share them.
"""

from dataclasses import dataclass
from typing import NamedTuple

from jaxppo.envs.car_racing.sim import constants as c
from jaxppo.fields import Needs, setting
from jaxppo.types import NumPyOrJax, TimeStep


@dataclass(frozen=True, kw_only=True)
class BonusConfig:
    """The bonuses and penalties, all of which are off by default."""

    speed_bonus: float = setting(0.0, "a reward in each frame, times the car's speed", low=0)
    road_bonus: float = setting(0.0, "a reward in each frame with a wheel on the road", low=0)
    off_road_penalty: float = setting(0.0, "a cost in each frame with no wheel on the road", low=0)
    lap_bonus: float = setting(0.0, "a reward for a finished lap", low=0)
    least_reward: float = setting(
        c.OFF_FIELD_REWARD,
        "a floor under the game's reward for one frame",
        low=-1e6,
        high=0,
        needs=Needs(lambda run: not run.shaping, "with --shaping"),
    )
    stall_frames: int = setting(
        0, "end a training episode after this many frames with no new tile; 0 is never", low=0
    )

    @property
    def bonuses_need_the_car(self) -> bool:
        """Whether any of them needs more of each frame than its reward."""
        bonuses = self.speed_bonus, self.road_bonus, self.off_road_penalty, self.lap_bonus
        return any(bonuses) or self.stall_frames > 0

    @property
    def has_bonuses(self) -> bool:
        """Whether any of them is on."""
        return self.bonuses_need_the_car or self.least_reward > c.OFF_FIELD_REWARD


class Tally(NamedTuple):
    """What is counted over the frames of a step."""

    bonus: NumPyOrJax  # in this step so far
    stalled_frames: NumPyOrJax  # since the last new tile


class FrameFacts(NamedTuple):
    """What the bonuses need to know of one frame."""

    reward: NumPyOrJax
    speed: NumPyOrJax
    on_road: NumPyOrJax  # any wheel is
    finished: NumPyOrJax


def count_frame(config: BonusConfig, tally: Tally, frame: FrameFacts, shaped: bool) -> Tally:
    """Add one frame to the tally. A `shaped` reward replaces the game's, so it has no floor."""
    bonus = config.speed_bonus * frame.speed + config.lap_bonus * frame.finished
    bonus += config.road_bonus * frame.on_road - config.off_road_penalty * ~frame.on_road
    if not shaped:
        bonus += (config.least_reward - frame.reward) * (frame.reward < config.least_reward)
    return Tally(tally.bonus + bonus, (tally.stalled_frames + 1) * (frame.reward <= 0))


def pay(config: BonusConfig, tally: Tally, step: TimeStep, reward_scale: float) -> TimeStep:
    """Add a step's bonuses to its reward, and end the episode if the car has stalled."""
    step = step._replace(reward=step.reward + tally.bonus * reward_scale)
    if not config.stall_frames:
        return step
    stalled = (tally.stalled_frames >= config.stall_frames) & ~step.game_over
    return step._replace(terminated=step.terminated | stalled, game_over=step.game_over | stalled)
