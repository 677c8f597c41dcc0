"""The simulator behind Gymnasium's interfaces, as `jaxppo:jaxppo/CarRacing-v3`.

`gymnasium.make` gives a `CarRacing`, and `gymnasium.make_vec` a `CarRacingVector`.
"""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.error import InvalidAction
from gymnasium.utils import EzPickle, seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from jaxppo.envs.car_racing.numpy_batch import BatchStep, NumpyBatch, random_palette
from jaxppo.envs.car_racing.sim import constants as c
from jaxppo.envs.car_racing.sim.render import Palette

OpenDict = dict[str, Any]  # Gymnasium's type for `info`, and for the `options` of a reset

# The height and width of what `render` returns in each mode.
PICTURE_SIZES = {"rgb_array": (400, 600), "state_pixels": (c.FRAME_SIZE, c.FRAME_SIZE)}
METADATA = {"render_modes": list(PICTURE_SIZES), "render_fps": c.FPS}


class GameOptions(TypedDict, total=False):
    """These are the arguments of Gymnasium's `CarRacing`, which both interfaces take."""

    render_mode: str | None  # a key of PICTURE_SIZES
    verbose: bool  # accepted, but nothing is printed
    lap_complete_percent: float  # accepted, but it has no effect in Gymnasium 1.4 either
    domain_randomize: bool  # whether each episode has random colours
    continuous: bool  # False gives five discrete actions


class _Cars:
    """The two interfaces share this: the spaces, the colours and the checking of actions."""

    def __init__(
        self,
        count: int,
        render_mode: str | None = None,
        verbose: bool = False,
        lap_complete_percent: float = 0.95,
        domain_randomize: bool = False,
        continuous: bool = True,
    ) -> None:
        self.batch = NumpyBatch(count)
        self.render_mode = render_mode
        self.domain_randomize = domain_randomize
        self.observation_space = spaces.Box(0, 255, (c.FRAME_SIZE, c.FRAME_SIZE, 3), np.uint8)
        controls = spaces.Box(low=np.array([-1, 0, 0], np.float32), high=np.ones(3, np.float32))
        self.action_space = controls if continuous else spaces.Discrete(len(c.DISCRETE_ACTIONS))
        palette = random_palette(np.random.default_rng()) if domain_randomize else Palette()
        self.palettes = [palette] * count

    def restart(
        self, index: int, generator: np.random.Generator, options: OpenDict | None = None
    ) -> np.ndarray:
        """Begin one car's next episode, and return its first frame."""
        # Colours come before the track, since Gymnasium draws its random numbers in that order.
        if self.domain_randomize and (options or {}).get("randomize", True):
            self.palettes[index] = random_palette(generator)
        return self.batch.restart(index, generator, self.palettes[index])

    def step(self, actions: np.ndarray) -> BatchStep:
        """Play one frame of every car, unless the actions are not one valid action for each."""
        self.batch.require_started()
        if isinstance(self.action_space, spaces.Discrete):
            is_integer = actions.dtype.kind in "iu"
            values_fit = is_integer and np.isin(actions, range(self.action_space.n)).all()
        else:
            values_fit = np.isfinite(actions).all()
        shape_fits = actions.shape[1:] == self.action_space.shape
        if not values_fit or not shape_fits or len(actions) != self.batch.size:
            raise InvalidAction(f"expected {self.batch.size} of {self.action_space}, not {actions}")
        return self.batch.step(actions)

    def pictures(self) -> tuple[np.ndarray, ...] | None:
        """Draw every car at the render mode's size, or return None if there is no mode."""
        if self.render_mode is None:
            return None
        height, width = PICTURE_SIZES[self.render_mode]
        return tuple(self.batch.picture(index, height, width) for index in range(self.batch.size))


class CarRacing(gymnasium.Env, EzPickle):
    """This environment stands in for Gymnasium's `CarRacing`, and gives its track for a seed."""

    metadata = METADATA

    def __init__(self, **options: Unpack[GameOptions]) -> None:
        EzPickle.__init__(self, **options)
        self.cars = _Cars(1, **options)
        self.render_mode = self.cars.render_mode
        self.observation_space = self.cars.observation_space
        self.action_space = self.cars.action_space

    def reset(
        self, *, seed: int | None = None, options: OpenDict | None = None
    ) -> tuple[np.ndarray, OpenDict]:
        """Begin an episode on a new track, and return its first frame, uint8 [96, 96, 3].

        With `domain_randomize`, `options={"randomize": False}` keeps the last episode's colours.
        """
        super().reset(seed=seed)
        return self.cars.restart(0, self.np_random, options), {}

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, OpenDict]:
        """Play one frame. Truncation is left to the `TimeLimit` that `gymnasium.make` adds."""
        step = self.cars.step(np.asarray(action)[None])
        terminated = bool(step.terminated[0])
        info = {"lap_finished": bool(step.lap_finished[0])} if terminated else {}
        return step.frames[0], float(step.reward[0]), terminated, False, info

    def render(self) -> Any:
        """Draw the present state as uint8 [height, width, 3], or return None with no mode."""
        pictures = self.cars.pictures()
        return None if pictures is None else pictures[0]


class CarRacingVector(VectorEnv):
    """This vector environment advances all its cars in one compiled call.

    An episode restarts on the step after it ends. That step ignores the action and pays nothing.
    """

    metadata = METADATA | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        max_episode_steps: int = c.MAX_FRAMES,
        **options: Unpack[GameOptions],
    ) -> None:
        self.cars = _Cars(num_envs, **options)
        self.num_envs = num_envs
        self.max_episode_steps = max_episode_steps
        self.render_mode = self.cars.render_mode
        self.single_observation_space = self.cars.observation_space
        self.single_action_space = self.cars.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.generators = np.random.default_rng().spawn(num_envs)
        self.episode_steps = np.zeros(num_envs, int)
        self.needs_restart = np.zeros(num_envs, bool)

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: OpenDict | None = None
    ) -> tuple[np.ndarray, OpenDict]:
        """Begin new episodes, and return their first frames, uint8 [num_envs, 96, 96, 3].

        Environment i is seeded with `seed + i`, or with its entry in a list. Where that is None,
        it goes on with its generator.
        """
        if options and "reset_mask" in options:
            raise ValueError("reset_mask is not supported: episodes restart by themselves")
        if seed is not None:
            self._seed(np.asarray(seed, dtype=object))
        self.episode_steps[:] = 0
        self.needs_restart[:] = False
        frames = [
            self.cars.restart(index, generator, options)
            for index, generator in enumerate(self.generators)
        ]
        return np.stack(frames), {}

    def _seed(self, seeds: np.ndarray) -> None:
        """Replace the generators. `seeds` holds Python objects: one integer, or one for each."""
        if seeds.ndim == 0:
            seeds = int(seeds) + np.arange(self.num_envs, dtype=object)
        self.generators = [
            generator if seed is None else seeding.np_random(int(seed))[0]
            for generator, seed in zip(self.generators, seeds, strict=True)
        ]

    def step(
        self, actions: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, OpenDict]:
        """Play one frame in every environment.

        Args:
            actions: [num_envs, 3], or integers [num_envs] with `continuous=False`.

        Returns:
            Frames, uint8 [num_envs, 96, 96, 3]; rewards, `terminated` and `truncated`, each
            [num_envs]; and an `info` that has `lap_finished` if any episode terminated.
        """
        step = self.cars.step(np.asarray(actions))
        frames, reward, terminated = step.frames, step.reward, step.terminated
        self.episode_steps += 1
        for index in np.flatnonzero(self.needs_restart).tolist():
            frames[index] = self.cars.restart(index, self.generators[index])
            reward[index] = 0
            terminated[index] = False
            self.episode_steps[index] = 0
        truncated = self.episode_steps >= self.max_episode_steps
        self.needs_restart = terminated | truncated

        info = {}
        if terminated.any():
            # By Gymnasium's convention, "_name" says which environments have a value for "name".
            info["lap_finished"] = step.lap_finished & terminated
            info["_lap_finished"] = terminated.copy()
        return frames, reward, terminated, truncated, info

    def render(self) -> Any:
        """Draw every environment as uint8 [height, width, 3], or return None with no mode."""
        return self.cars.pictures()
