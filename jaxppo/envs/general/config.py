"""How an agent sees and acts in an environment of which only the spaces are known."""

import contextlib
import dataclasses
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cv2
import gymnasium
import numpy as np

from jaxppo.envs import config
from jaxppo.envs.general import spaces as described
from jaxppo.envs.general.game import GeneralGame
from jaxppo.errors import JaxppoError, UsageError, unknown
from jaxppo.fields import Options, inherited, setting
from jaxppo.types import Env, Spec

# The id of an environment that was handed over in Python.
FROM_PYTHON = "custom"


@dataclass(frozen=True)
class GeneralConfig(config.Config):
    default_actions = "mode"
    title = "other environments"

    backend: str = inherited(config.Config, "backend", "subprocess")
    num_envs: int = inherited(config.Config, "num_envs", 16)
    action_repeat: int = inherited(config.Config, "action_repeat", 1)
    frame_size: int = inherited(config.Config, "frame_size", 64)

    env_kwargs: dict = setting(Options(), "for gymnasium.make")
    channels: str = setting("auto", "their axis in a picture", choices=("auto", "first", "last"))
    spaces: dict = setting(Options(), "")  # recorded, so that a policy needs no environment
    # In place of an id: a function that makes a Gymnasium environment, or a device environment.
    source: Callable[[], gymnasium.Env] | Env | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backend != "subprocess" and (self.env != FROM_PYTHON or callable(self.source)):
            raise UsageError(f"{self.env} runs on --backend subprocess, not {self.backend}")
        if not self.spaces:
            object.__setattr__(self, "spaces", self._measured_spaces)

    @cached_property
    def _measured_spaces(self) -> dict[str, Any]:
        if isinstance(self.source, Env):
            return described.of_spec(self.source.spec)
        try:
            with contextlib.closing(self._factory()) as env:
                return described.of_gymnasium(env, self.env)
        except JaxppoError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split()).partition(" was raised from")[0]
            raise UsageError(f"cannot make {self.env}: {type(error).__name__}: {cause}") from error

    @cached_property
    def _factory(self) -> Callable[..., gymnasium.Env]:
        """Workers receive this, and so know an id that only this process has registered."""
        if callable(self.source):
            return self.source
        module, _, name = self.env.rpartition(":")
        if module:
            importlib.import_module(module)
        if name not in gymnasium.registry:
            atari = [x.name + "-v5" for x in gymnasium.registry.values() if x.namespace == "ALE"]
            # Only Gymnasium's own ids take its arguments.
            raise unknown(
                "environment", name, [*gymnasium.registry, *atari * (not self.env_kwargs)]
            )
        options = {"disable_env_checker": True} | self.env_kwargs
        return partial(gymnasium.make, gymnasium.registry[name], **options)

    def require_gymnasium(self) -> None:
        if self.env == FROM_PYTHON and not callable(self.source):
            raise UsageError("the run's environment is a Python object, with no Gymnasium id")
        if (now := self._measured_spaces) != self.spaces:
            raise UsageError(f"{self.env}'s spaces have changed, from {self.spaces} to {now}")

    @cached_property
    def _frame_shape(self) -> tuple[int, ...]:
        if self.backend == "jax":
            return tuple(self.spaces["observation"]["shape"])
        return described.frame_shape(self.spaces["observation"], self.channels, self.frame_size)

    @property
    def spec(self) -> Spec:
        action = self.spaces["action"]
        size = action.get("count") or np.size(action["low"])
        return Spec(self._frame_shape, size, "count" in action, self.frame_stack, self.num_envs)

    @property
    def aids(self) -> str:
        return f"no shaping, frames of {'x'.join(map(str, self._frame_shape))}"

    @property
    def most_lanes(self) -> int:
        """A message and a call can cost more than a step (`benchmarks/everyday.py`)."""
        return 1 if self.spec.is_picture else min(self.num_envs, 16)

    def gymnasium_env(self, render_mode: str | None = None) -> gymnasium.Env:
        wanted = render_mode and self.spaces["renders"] and self.source is None
        return self._factory(render_mode=render_mode) if wanted else self._factory()

    def game(self, env: gymnasium.Env, training: bool) -> GeneralGame:
        return GeneralGame(self, env, training)

    def preprocess(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        frame, space = np.asarray(frames[-1]), self.spaces["observation"]
        if "count" in space:
            return (np.arange(space["count"]) + space["start"] == frame).astype(np.float32)
        if list(frame.shape) != space["shape"]:
            raise UsageError(f"expected observations of {tuple(space['shape'])}, not {frame.shape}")
        if not space["white"]:
            return frame.astype(np.float32).ravel()
        if space["white"] != 255 or frame.dtype != np.uint8:
            frame = np.clip(frame * (255 / space["white"]), 0, 255).round().astype(np.uint8)
        if frame.ndim == 2:
            frame = frame[None]
        elif self.backend != "jax" and not described.channels_first(space["shape"], self.channels):
            frame = frame.transpose(2, 0, 1)
        if frame.shape == self._frame_shape:
            return frame.copy()
        size = self._frame_shape[:0:-1]
        return np.array([cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in frame])

    def controls(self, action: Any) -> Any:
        space = self.spaces["action"]
        if "count" in space:
            return (action + space["start"]).tolist()
        low, high = self._bounds
        shaped = action.reshape(action.shape[:-1] + low.shape)
        return config.to_box(shaped, low, high).astype(low.dtype)

    @cached_property
    def _bounds(self) -> np.ndarray:
        space = self.spaces["action"]
        return np.array([space["low"], space["high"]], space["dtype"])
