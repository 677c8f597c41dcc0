"""Gymnasium's own CarRacing, behind the agent's preprocessing, action repeat and shaping."""

import math
from typing import Any, cast

import gymnasium
import numpy as np

from jaxppo.envs.backends.host_env import HostEnv, first_step
from jaxppo.envs.car_racing.sim import domains
from jaxppo.envs.car_racing.task import bonuses, shaping
from jaxppo.envs.car_racing.task.config import ENV_ID, RacingConfig
from jaxppo.envs.car_racing.task.preprocess import preprocess
from jaxppo.types import TimeStep


def make_game(config: RacingConfig, render_mode: str | None) -> gymnasium.Env:
    """Make Gymnasium's CarRacing, drawn in the colours of the settings' domain."""
    env = gymnasium.make(ENV_ID, render_mode=render_mode, disable_env_checker=True)
    if config.domain != "source":
        domains.dress(env, domains.DOMAINS[config.domain])
    return env


class RacingHostEnv(HostEnv):
    """One game. Its rewards are shaped only if it is for training."""

    def __init__(self, config: RacingConfig, env: gymnasium.Env, training: bool) -> None:
        super().__init__(env, config.action_repeat)
        self.config = config
        self.is_shaped = training and config.shaping
        self.has_bonuses = training and config.has_bonuses
        self.world = cast(Any, env.unwrapped)  # importing its class would need Box2D
        # Drawing is nearly all of a frame's cost, and Gymnasium has no switch for it.
        self.draw, self.is_watched = self.world._render, True
        self.world._render = self._draw_if_watched

    def _draw_if_watched(self, mode: str) -> np.ndarray | None:
        return self.draw(mode) if self.is_watched or mode != "state_pixels" else None

    def reset(self, seed: int | None) -> TimeStep:
        """Start a lap on a new track, and return its first time step."""
        self.frames, self.is_watched, self.tally = 0, True, bonuses.Tally(0.0, 0)
        picture, _ = self.env.reset(seed=seed)
        if self.is_shaped:
            self.progress = shaping.progress_of(self._standing())
        return first_step(preprocess(self.config, picture))

    def play_frame(self, action: np.ndarray, frames_left: int) -> tuple[float, bool, bool]:
        """Play one frame with (steering, gas, brake), and draw it only if it is a step's last."""
        self.is_watched = frames_left == 0
        self.picture, reward, terminated, truncated, info = self.env.step(action)
        self.frames += 1
        self.finished = np.bool_(info.get("lap_finished", False))
        if self.has_bonuses:
            car = self.world.car
            on_road = np.bool_(any(wheel.tiles for wheel in car.wheels))
            facts = bonuses.FrameFacts(
                float(reward), car.hull.linearVelocity.length, on_road, self.finished
            )
            self.tally = bonuses.count_frame(self.config, self.tally, facts, self.config.shaping)
        return float(reward), terminated, truncated

    def outcome(self, reward: float, terminated: bool, truncated: bool) -> TimeStep:
        """Return the time step for the frames that have just been played."""
        config = self.config
        picture = self.draw("state_pixels") if self.picture is None else self.picture
        ends = np.bool_(terminated), np.bool_(truncated)
        step = shaping.plain_step(config, preprocess(config, picture), reward, *ends)
        if self.is_shaped:
            self.progress, step = shaping.shape(
                config, self.progress, self._standing(), step, self.finished
            )
        if self.has_bonuses:
            step = bonuses.pay(config, self.tally, step, config.reward_scale)
            self.tally = self.tally._replace(bonus=0.0)
        return step

    def _standing(self) -> shaping.Standing:
        road, car = self.world.road, self.world.car
        frontier = next((tile.idx for tile in road if not tile.road_visited), len(road))
        _, heading, x, y = self.world.track[frontier - 1]
        dx, dy = car.hull.position[0] - x, car.hull.position[1] - y
        return shaping.Standing(
            frontier=frontier,
            lead=np.float64(math.cos(heading) * dy - math.sin(heading) * dx),
            rearmost=min((tile.idx for wheel in car.wheels for tile in wheel.tiles), default=-1),
            wheels_off=sum(not wheel.tiles for wheel in car.wheels),
            frames=self.frames,
        )
