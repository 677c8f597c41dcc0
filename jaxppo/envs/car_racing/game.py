"""Gymnasium's own CarRacing, behind the agent's preprocessing, action repeat and shaping."""

import math
from typing import TYPE_CHECKING, Any, cast

import gymnasium
import numpy as np

from jaxppo.envs.car_racing import shaping
from jaxppo.envs.games import Game
from jaxppo.types import TimeStep

if TYPE_CHECKING:
    from jaxppo.envs.car_racing.config import RacingConfig


class RacingGame(Game):
    def __init__(self, config: "RacingConfig", env: gymnasium.Env, training: bool) -> None:
        self.config, self.env = config, env
        self.shaped, self.tallied = training and config.shaping, training and config.tallies
        self.world = cast(Any, env.unwrapped)
        # Drawing is nearly all of a frame's cost, and Gymnasium has no switch for it.
        self.draw, self.watched = self.world._render, True
        self.world._render = self._draw_if_watched

    def _draw_if_watched(self, mode: str) -> np.ndarray | None:
        return self.draw(mode) if self.watched or mode != "state_pixels" else None

    def reset(self, seed: int | None) -> np.ndarray:
        self.frames, self.watched, self.tally = 0, True, shaping.Tally(0.0, 0)
        frame, _ = self.env.reset(seed=seed)
        if self.shaped:
            self.memory = shaping.remember(self._standing())
        return self.config.preprocess([frame])

    def step(self, controls: np.ndarray) -> TimeStep:
        total, self.tally = 0.0, self.tally._replace(bonus=0.0)
        for left in reversed(range(self.config.action_repeat)):
            self.watched = left == 0
            frame, reward, terminated, truncated, info = self.env.step(controls)
            total += float(reward)
            self.frames += 1
            finished = np.bool_(info.get("lap_finished", False))
            if self.tallied:
                self._count(float(reward), finished)
            self.on_frame()
            if terminated or truncated:
                break
        frame = self.config.preprocess([self.draw("state_pixels") if frame is None else frame])
        step = self.config.timestep(frame, total, np.bool_(terminated), np.bool_(truncated))
        if self.shaped:
            standing = self._standing()
            self.memory, step = shaping.shape(self.config, self.memory, standing, step, finished)
        return shaping.settle(self.config, self.tally, step) if self.tallied else step

    def _count(self, reward: float, finished: np.bool_) -> None:
        car = self.world.car
        speed, on_road = car.hull.linearVelocity.length, np.bool_(any(w.tiles for w in car.wheels))
        self.tally = shaping.count(self.config, self.tally, reward, speed, on_road, finished)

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
