"""How an agent sees and plays an Atari game (Mnih et al., 2015), on either host backend."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import gymnasium
import numpy as np

from jaxppo.envs import config
from jaxppo.envs.atari.game import MAX_FRAMES, AtariGame
from jaxppo.errors import UsageError
from jaxppo.fields import inherited, setting
from jaxppo.types import Spec

# The probability of Machado et al. (2018).
STICKY = 0.25
# envpool crops taller screens to this.
SCREEN_ROWS, SCREEN_COLUMNS = 210, 160


@dataclass(frozen=True)
class AtariConfig(config.Config):
    default_actions = "sample"
    title = "Atari"

    backend: str = inherited(config.Config, "backend", "envpool")
    num_envs: int = inherited(config.Config, "num_envs", 8)
    frame_size: int = inherited(config.Config, "frame_size", 84)
    frame_stack: int = inherited(config.Config, "frame_stack", 4)

    sticky_actions: float = setting(
        0.0, "chance that a frame repeats the last action; the id sets it", low=0, high=1
    )
    noop_max: int = setting(30, "a game starts with 1 to this many idle frames", low=1, high=1000)
    episodic_life: bool = setting(True, "a lost life ends a training episode")
    clip_rewards: bool = setting(True, "learn from the sign of the reward")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backend == "jax":
            raise UsageError(
                f"--backend jax has only CarRacing-v3; {self.env} runs on envpool or subprocess"
            )
        if self.frame_size > SCREEN_COLUMNS:
            raise UsageError(f"--frame-size must be at most {SCREEN_COLUMNS} on Atari")

    @property
    def spec(self) -> Spec:
        shape, actions = (1, self.frame_size, self.frame_size), len(_action_names(self.env))
        return Spec(shape, actions, True, self.frame_stack, self.num_envs)

    @property
    def aids(self) -> str:
        return f"no shaping, sticky actions {self.sticky_actions:g}, skip {self.action_repeat}"

    @property
    def serve_action(self) -> int | None:
        names = _action_names(self.env)
        return names.index("FIRE") if "FIRE" in names else None

    def gymnasium_env(self, render_mode: str | None = None) -> gymnasium.Env:
        return _make(
            self.env, render_mode=render_mode, repeat_action_probability=self.sticky_actions
        )

    def game(self, env: gymnasium.Env, training: bool) -> AtariGame:
        return AtariGame(self, env)

    def preprocess(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        """The brighter of two frames, since sprites flicker."""
        if (
            frames[-1].shape[1:] not in ((SCREEN_COLUMNS,), (SCREEN_COLUMNS, 3))
            or frames[-1].dtype != np.uint8
        ):
            raise UsageError(
                f"expected ALE's uint8 screen, not {frames[-1].dtype} {frames[-1].shape}"
            )
        grey = [cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) if x.ndim == 3 else x for x in frames]
        screen = functools.reduce(np.maximum, grey)[:SCREEN_ROWS]
        size = self.frame_size
        return cv2.resize(screen, (size, size), interpolation=cv2.INTER_AREA)[None]

    def controls(self, action: Any) -> Any:
        return action.tolist()


def _load_ale() -> None:
    import ale_py  # registers its games with Gymnasium

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def _make(env_id: str, **options: Any) -> gymnasium.Env:
    _load_ale()
    return gymnasium.make(
        f"ALE/{env_id}", frameskip=1, max_num_frames_per_episode=2 * MAX_FRAMES, **options
    )


def game_names() -> list[str]:
    _load_ale()
    return [spec.name for spec in gymnasium.registry.values() if spec.namespace == "ALE"]


@functools.cache
def _action_names(env_id: str) -> list[str]:
    return _make(env_id).get_wrapper_attr("get_action_meanings")()
