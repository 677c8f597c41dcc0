"""envpool's C++ environments (Weng et al., 2022), on threads."""

from typing import Any

import numpy as np

from jaxppo.envs import host
from jaxppo.envs.atari.config import AtariConfig
from jaxppo.envs.atari.game import MAX_FRAMES
from jaxppo.envs.atari.lives import Lives
from jaxppo.envs.car_racing.config import RacingConfig
from jaxppo.envs.config import Config
from jaxppo.types import Env, TimeStep


def make(config: Config) -> Env:
    batch = Lives(config, _Atari(config)) if isinstance(config, AtariConfig) else _Racing(config)
    return host.as_env(batch, config.spec, config.num_envs)


class _Pool:
    pool: Any = None

    def __init__(self, config: Any) -> None:
        self.config = config
        self.lives = np.zeros(config.num_envs, np.int32)

    def _open(self, seeds: list[int], **options: Any) -> tuple[np.ndarray, dict[str, Any]]:
        """envpool takes seeds only when a pool is made."""
        import envpool

        # It spells a few names otherwise, such as TicTacToe3d.
        names = {name.lower(): name for name in envpool.list_all_envs()}
        threads = self.config.workers_for(len(seeds))
        self.pool = envpool.make_gymnasium(
            names[self.config.env.lower()],
            num_envs=len(seeds),
            num_threads=threads,
            seed=seeds,
            **options,
        )
        return self.pool.reset()

    def close(self) -> None:
        # Its own `close` leaves the threads running.
        self.pool = None


class _Atari(_Pool):
    config: AtariConfig

    def reset(self, seeds: list[int]) -> np.ndarray:
        config = self.config
        frames, info = self._open(
            seeds,
            stack_num=1,
            img_height=config.frame_size,
            img_width=config.frame_size,
            frame_skip=config.action_repeat,
            noop_max=config.noop_max,
            repeat_action_probability=config.sticky_actions,
            max_episode_steps=MAX_FRAMES // config.action_repeat,
        )
        self.lives = info["lives"]
        return frames

    def step(self, actions: np.ndarray) -> TimeStep:
        frames, reward, terminated, truncated, info = self.pool.step(actions.astype(np.int32))
        self.lives = info["lives"]
        return TimeStep(frames, reward, terminated, truncated, reward, terminated | truncated)


class _Racing(_Pool):
    config: RacingConfig

    def reset(self, seeds: list[int]) -> np.ndarray:
        self.over = np.zeros(len(seeds), bool)
        return self._preprocess(self._open(seeds)[0])

    def step(self, actions: np.ndarray) -> TimeStep:
        """Each frame steps only the games that are in mid-episode."""
        controls = self.config.controls(actions)
        frames, reward, terminated, truncated, _ = self.pool.step(controls)
        floored = np.maximum(reward, self.config.least_reward)
        for _ in range(self.config.action_repeat - 1):
            playing = np.flatnonzero(~(self.over | terminated | truncated)).astype(np.int32)
            if not playing.size:
                break
            frame, more, ended, cut, info = self.pool.step(controls[playing], playing)
            rows = info["env_id"]
            frames[rows], terminated[rows], truncated[rows] = frame, ended, cut
            reward[rows] += more
            floored[rows] += np.maximum(more, self.config.least_reward)
        self.over = terminated | truncated
        step = self.config.timestep(self._preprocess(frames), floored, terminated, truncated)
        return step._replace(raw_reward=reward)

    def _preprocess(self, frames: np.ndarray) -> np.ndarray:
        return np.array([self.config.preprocess([frame]) for frame in frames])
