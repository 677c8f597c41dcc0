"""The simulator behind Gymnasium's interfaces, as `jaxppo:jaxppo/CarRacing-v3`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.error import InvalidAction, ResetNeeded
from gymnasium.utils import EzPickle, seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from jaxppo.envs.car_racing import constants as c
from jaxppo.envs.car_racing.fleet import Fleet, random_palette
from jaxppo.envs.car_racing.render import Palette

PICTURE_SIZES = {"rgb_array": (400, 600), "state_pixels": (c.FRAME_SIZE, c.FRAME_SIZE)}
METADATA = {"render_modes": list(PICTURE_SIZES), "render_fps": c.FPS}


class _Cars:
    """What the two interfaces share. It takes the arguments of Gymnasium's `CarRacing`.

    `verbose` prints nothing, and `lap_complete_percent` has no effect in Gymnasium 1.4 either.
    """

    def __init__(
        self,
        count: int,
        render_mode: str | None = None,
        verbose: bool = False,
        lap_complete_percent: float = 0.95,
        domain_randomize: bool = False,
        continuous: bool = True,
    ) -> None:
        self.fleet, self.render_mode, self.randomize = Fleet(count), render_mode, domain_randomize
        self.observation_space = spaces.Box(0, 255, (c.FRAME_SIZE, c.FRAME_SIZE, 3), np.uint8)
        box = spaces.Box(np.array([-1, 0, 0], np.float32), np.ones(3, np.float32))
        self.action_space = box if continuous else spaces.Discrete(len(c.DISCRETE_ACTIONS))
        first = random_palette(np.random.default_rng()) if domain_randomize else Palette()
        self.palettes = [first] * count

    def restart(
        self, i: int, generator: np.random.Generator, options: dict[str, Any] | None = None
    ) -> np.ndarray:
        if self.randomize and (options or {}).get("randomize", True):
            self.palettes[i] = random_palette(generator)
        return self.fleet.restart(i, generator, self.palettes[i])

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, ...]:
        """Frames, rewards, `terminated`, and `lap_finished`."""
        self._require_reset()
        if isinstance(self.action_space, spaces.Discrete):
            fits = actions.dtype.kind in "iu" and np.isin(actions, range(self.action_space.n)).all()
        else:
            fits = np.isfinite(actions).all()
        if (
            not fits
            or actions.shape[1:] != self.action_space.shape
            or len(actions) != self.fleet.size
        ):
            raise InvalidAction(f"expected {self.fleet.size} of {self.action_space}, not {actions}")
        frames, reward, finished, off_field = self.fleet.step(actions)
        return frames, reward, finished | off_field, finished & ~off_field

    def render(self, i: int) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        self._require_reset()
        return self.fleet.picture(i, *PICTURE_SIZES[self.render_mode])

    def _require_reset(self) -> None:
        if self.fleet.states is None:
            raise ResetNeeded("call reset first")


class CarRacing(gymnasium.Env, EzPickle):
    metadata = METADATA

    def __init__(self, **options: Any) -> None:
        EzPickle.__init__(self, **options)
        self.cars = _Cars(1, **options)
        self.render_mode = self.cars.render_mode
        self.observation_space = self.cars.observation_space
        self.action_space = self.cars.action_space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self.cars.restart(0, self.np_random, options), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        frame, reward, terminated, finished = (
            x[0] for x in self.cars.step(np.asarray(action)[None])
        )
        info = {"lap_finished": bool(finished)} if terminated else {}
        return frame, float(reward), bool(terminated), False, info

    def render(self) -> Any:
        return self.cars.render(0)


class CarRacingVector(VectorEnv):
    """All cars advance in one compiled call. Episodes restart on the step after they end."""

    metadata = METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self, num_envs: int = 1, max_episode_steps: int = c.MAX_FRAMES, **options: Any
    ) -> None:
        self.cars, self.num_envs, self.limit = (
            _Cars(num_envs, **options),
            num_envs,
            max_episode_steps,
        )
        self.render_mode = self.cars.render_mode
        self.single_observation_space = self.cars.observation_space
        self.single_action_space = self.cars.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.generators = np.random.default_rng().spawn(num_envs)
        self.elapsed, self.done = np.zeros(num_envs, int), np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | list[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Environment i gets `seed + i`, or its entry in a list."""
        if options and "reset_mask" in options:
            raise ValueError("reset_mask is not supported: episodes restart by themselves")
        cars = range(self.num_envs)
        if seed is not None:
            seeds = [int(seed) + i for i in cars] if np.ndim(seed) == 0 else seed  # type: ignore[arg-type]
            self.generators = [
                old if new is None else seeding.np_random(int(new))[0]
                for old, new in zip(self.generators, seeds, strict=True)  # type: ignore[arg-type]
            ]
        self.elapsed[:], self.done[:] = 0, False
        return np.stack([self.cars.restart(i, self.generators[i], options) for i in cars]), {}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        frames, reward, terminated, finished = self.cars.step(np.asarray(actions))
        self.elapsed += 1
        for i in np.flatnonzero(self.done).tolist():
            frames[i] = self.cars.restart(i, self.generators[i])
            reward[i], terminated[i], self.elapsed[i] = 0, False, 0
        truncated = self.elapsed >= self.limit
        self.done = terminated | truncated
        info = {"lap_finished": finished & terminated, "_lap_finished": terminated.copy()}
        return frames, reward, terminated, truncated, info if terminated.any() else {}

    def render(self) -> Any:
        return tuple(map(self.cars.render, range(self.num_envs))) if self.render_mode else None
