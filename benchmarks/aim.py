"""A small picture environment of an odd size, with lopsided action bounds: `benchmarks.aim:Aim-v0`.

Each step shows a spot, and pays 1 less the distance at which the action points at it, as a share
of the picture. Ten steps make an episode. Pointing at the middle scores about 6.3.
"""

from typing import ClassVar

import gymnasium
import numpy as np

SOLVED = 9.0


class Aim(gymnasium.Env):
    """A game of pointing at a spot that moves at every step."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, height: int = 23, width: int = 37, render_mode: str | None = None) -> None:
        self.render_mode, self.corners = render_mode, np.array([height - 2, width - 2])
        self.observation_space = gymnasium.spaces.Box(0, 255, (height, width, 3), np.uint8)
        self.low, self.high = np.array([[-1, 0.5], [3, 2]], np.float32)
        self.action_space = gymnasium.spaces.Box(self.low, self.high)

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        """Start an episode with the spot in a random place."""
        super().reset(seed=seed)
        return self._move(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        """Pay for how near the action points to the spot, and then move the spot."""
        miss = (action - self.low) / (self.high - self.low) - (self.spot + 0.5) / self.corners
        return self._move(), 1 - float(np.hypot(*miss)), False, False, {}

    def _move(self) -> np.ndarray:
        self.spot = (self.np_random.random(2) * self.corners).astype(int)
        return self.render()

    def render(self) -> np.ndarray:
        """Draw the spot, as a uint8 picture [height, width, 3]."""
        picture, (top, left) = np.full(self.observation_space.shape, 40, np.uint8), self.spot
        picture[top : top + 3, left : left + 3] = 250, 180, 60
        return picture


gymnasium.register("Aim-v0", f"{__name__}:Aim", max_episode_steps=10, reward_threshold=SOLVED)
