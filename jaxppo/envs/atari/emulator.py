"""Gymnasium's Arcade Learning Environment, started and stepped just as envpool does it."""

import contextlib
import functools
from typing import NamedTuple

import ale_py  # importing it registers its games with Gymnasium
import cv2
import gymnasium
import numpy as np

from jaxppo.envs.atari.config import MAX_FRAMES, SCREEN_COLUMNS, SCREEN_ROWS, AtariConfig
from jaxppo.envs.backends.host_env import HostEnv, first_step
from jaxppo.errors import UsageError
from jaxppo.types import TimeStep

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


class GameFacts(NamedTuple):
    """What the emulator says of a game."""

    num_actions: int
    fire_action: int | None
    screen_rows: int


def game_names() -> list[str]:
    """Return the name of every game, such as Breakout."""
    return [spec.name for spec in gymnasium.registry.values() if spec.namespace == "ALE"]


@functools.cache
def facts_of(env_id: str) -> GameFacts:
    """Load a game, such as Breakout-v5, to learn of its actions and its screen."""
    with contextlib.closing(gymnasium.make(f"ALE/{env_id}")) as env:
        ale = env.get_wrapper_attr("ale")
        names = [action.name for action in ale.getMinimalActionSet()]
        fire_action = names.index("FIRE") if "FIRE" in names else None
        return GameFacts(len(names), fire_action, screen_rows=ale.getScreenDims()[0])


def make_game(config: AtariConfig, render_mode: str | None) -> gymnasium.Env:
    """Make a game that steps one frame at a time, shows grey screens, and starts as in training."""
    env = gymnasium.make(
        f"ALE/{config.env}",
        render_mode=render_mode,
        obs_type="grayscale",
        frameskip=1,
        repeat_action_probability=config.sticky_actions,
        max_episode_steps=MAX_FRAMES,
        max_num_frames_per_episode=2 * MAX_FRAMES,  # the emulator's own limit counts idle frames
    )
    return RandomStart(env, config.noop_max)


class RandomStart(gymnasium.Wrapper):
    """Starts each game with 1 to `noop_max` idle frames, the last of which presses FIRE."""

    def __init__(self, env: gymnasium.Env, noop_max: int) -> None:
        super().__init__(env)
        self.noop_max = noop_max

    def reset(
        self, *, seed: int | None = None, options: dict | None = None
    ) -> tuple[np.ndarray, dict]:
        """Reset the game and play its idle frames. Return the screen [rows, 160], and the info."""
        _, info = self.env.reset(seed=seed, options=options)
        ale = self.get_wrapper_attr("ale")
        for _ in range(self.np_random.integers(self.noop_max)):
            ale.act(ale_py.Action.NOOP)
            if ale.game_over():
                ale.reset_game()
        has_fire = ale_py.Action.FIRE in ale.getMinimalActionSet()
        ale.act(ale_py.Action.FIRE if has_fire else ale_py.Action.NOOP)
        return ale.getScreenGrayscale(), info


def preprocess(
    config: AtariConfig, screen: np.ndarray, previous: np.ndarray | None = None
) -> np.ndarray:
    """Turn a screen, in grey or colour, into the agent's frame: uint8 [1, size, size].

    Sprites flicker, so each pixel is the brighter of this screen's and the previous one's.
    """
    screen = np.asarray(screen)
    if screen.shape[1:] not in ((SCREEN_COLUMNS,), (SCREEN_COLUMNS, 3)) or screen.dtype != np.uint8:
        raise UsageError(f"expected ALE's uint8 screen, not {screen.dtype} {screen.shape}")
    grey = _grey(screen) if previous is None else np.maximum(_grey(screen), _grey(previous))
    shown = grey[:SCREEN_ROWS] if config.crop_screen else grey
    size = config.frame_size
    return cv2.resize(shown, (size, size), interpolation=cv2.INTER_AREA)[None]


def _grey(screen: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) if screen.ndim == 3 else screen


class AtariHostEnv(HostEnv):
    """One whole game, with raw rewards. Its `info` has the `lives` that are left."""

    def __init__(self, config: AtariConfig, env: gymnasium.Env, training: bool) -> None:
        super().__init__(env, config.action_repeat)
        self.config = config
        # The emulator is driven directly: Gymnasium's `step` would copy every skipped screen.
        self.ale = env.get_wrapper_attr("ale")
        self.actions = self.ale.getMinimalActionSet()
        self.screens: list[np.ndarray] = []  # of the last two frames of a step, newest first

    def reset(self, seed: int | None) -> TimeStep:
        """Start a game, and return its first time step."""
        screen, _ = self.env.reset(seed=seed)
        self.frames = 0
        return first_step(preprocess(self.config, screen), lives=self.ale.lives())

    def play_frame(self, action: int, frames_left: int) -> tuple[float, bool, bool]:
        """Play one frame, and keep its screen if the agent is to see it."""
        reward = self.ale.act(self.actions[action])
        terminated = self.ale.game_over(with_truncation=False)
        if frames_left < 2 or terminated:
            self.screens.insert(0, self.ale.getScreenGrayscale())
        return reward, terminated, False

    def outcome(self, reward: float, terminated: bool, truncated: bool) -> TimeStep:
        """Return the time step, which is truncated if another would pass the time limit."""
        frame, self.screens = preprocess(self.config, *self.screens), []
        self.frames += self.action_repeat
        truncated = not terminated and self.frames + self.action_repeat > MAX_FRAMES
        info = {"lives": self.ale.lives()}
        return TimeStep(frame, reward, terminated, truncated, reward, terminated or truncated, info)
