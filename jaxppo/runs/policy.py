"""A trained policy for anyone's Gymnasium loop."""

import copy
import dataclasses
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxppo import agents, hardware, rollout
from jaxppo.agents import inputs
from jaxppo.errors import RunError, UsageError
from jaxppo.hardware import devices
from jaxppo.runs.directory import RunDirectory
from jaxppo.runs.settings import Settings
from jaxppo.runs.weights import from_checkpoint

# A game is waiting for a serve once this many pictures in a row were among the last 64.
STALE_PICTURES, REMEMBERED_PICTURES = 15, 64
# An episode's counters are its seed and its decisions so far.
_ONE_DECISION = np.array([0, 1], np.uint32)


def load_policy(
    run_dir: str | Path,
    *,
    checkpoint: str = "latest",
    actions: str | None = None,
    seed: int = 0,
    network: Any = None,
) -> "Policy":
    """The policy of a run. Its `source` says which checkpoint that is.

    Args:
        run_dir: the run directory.
        checkpoint: "latest", or "best" by the evaluations during training. A run that had none
            has only its latest to offer.
        actions: "sample" or "mode". The default is "sample" on Atari and "mode" elsewhere.
        seed: for sampling. Each episode uses the next one.
        network: the one that `jaxppo.run` was given, if any. A run holds no code.
    """
    if checkpoint not in ("latest", "best"):
        raise UsageError(f"checkpoint must be 'latest' or 'best', not {checkpoint!r}")
    devices.share_gpu()  # the caller may have a trainer of its own on the card
    directory = RunDirectory(run_dir)
    settings = directory.settings()
    best = directory.newest("best") if checkpoint == "best" else None
    saved = best or directory.newest("step")
    if saved is None:
        raise UsageError(f"{directory.path} has no checkpoint yet")
    policy = Policy(settings, from_checkpoint(saved, settings, network), actions, seed, network)
    policy.step = saved.info["step"]
    policy.source = f"{'best' if best else 'latest'} checkpoint, step {policy.step:,}: {saved.path}"
    return policy


class Policy:
    """Call it with the unwrapped environment's observation at every frame, for that frame's action.

    It does its own preprocessing, stacking and action repeat, and sees nothing but those frames.
    Call `reset` at the start of each episode. It computes in float32, whatever it was trained in.
    """

    source, step = "", 0

    def __init__(
        self,
        settings: Settings,
        weights: inputs.Policy,
        actions: str | None = None,
        seed: int = 0,
        network: Any = None,
    ) -> None:
        self.config, self.weights = settings.env, jax.device_put(weights)
        self.actions = actions or self.config.default_actions
        if self.actions not in ("sample", "mode"):
            raise UsageError(f"actions must be 'sample' or 'mode', not {actions!r}")
        exact = dataclasses.replace(settings.agent, precision="float32")
        self._agent = agents.make(self.config.spec, exact, network=network)
        self._choose = hardware.jit(self._choose_traced)
        self._serve = self.config.serve_action
        self.reset(seed)
        self._next_seed = seed

    def __repr__(self) -> str:
        return f"<jaxppo policy for {self.config.env}, {self.source}>"

    def reset(self, seed: int | None = None) -> None:
        seed = self._next_seed if seed is None else seed
        self._next_seed, self._frames = seed + 1, 0
        self._previous: list[np.ndarray] = []
        self.start([seed])

    def __call__(self, observation: np.ndarray) -> Any:
        repeat = self.config.action_repeat
        if self._frames % repeat == 0:
            frame = self.config.preprocess([*self._previous, np.asarray(observation)])
            self._controls = self.config.controls(self.decide(frame[None])[0])
        elif self._frames % repeat == repeat - 1:
            self._previous = [np.array(observation)]
        self._frames += 1
        return copy.copy(self._controls)

    def start(self, seeds: Sequence[int]) -> None:
        """Begin an episode for each seed, to be played in step through `decide`."""
        self._obs: Any = self._blank(len(seeds), self.config.spec.observation_shape)
        self._counters = np.array([(seed % 2**32, 0) for seed in seeds], np.uint32)
        self._waits = [_Wait() for _ in seeds if self._serve is not None]

    def decide(self, frames: np.ndarray) -> np.ndarray:
        """The agent's own action in each episode, for its preprocessed frame."""
        self._obs, actions = self._choose(self.weights, self._obs, frames, self._counters)
        self._counters = self._counters + _ONE_DECISION
        actions = np.array(actions)
        if not np.isfinite(actions).all():
            raise RunError("the policy's action is not finite")
        for i, wait in enumerate(self._waits):
            actions[i] = self._serve if wait.is_over(frames[i]) else actions[i]
        return actions

    def compile(self, episodes: int) -> None:
        """Do now what the first decision for that many would."""
        shapes = self.config.spec.observation_shape, self.config.spec.frame_shape
        blanks = (self._blank(episodes, shape) for shape in shapes)
        self._choose(self.weights, *blanks, np.zeros((episodes, 2), np.uint32))

    def _blank(self, count: int, shape: tuple[int, ...]) -> np.ndarray:
        return np.zeros((count, *shape), self.config.spec.dtype)

    def _choose_traced(self, weights: inputs.Policy, *episodes: jax.Array | np.ndarray) -> Any:
        def one(episode: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
            obs, frame, (seed, decision) = episode
            obs = rollout.push_frame(obs[None], frame[None], decision == 0)
            if self.actions == "mode":
                return obs[0], self._agent.mode(weights, obs)[0]
            key = jax.random.fold_in(jax.random.key(seed), decision)
            return obs[0], self._agent.act(key, weights, obs)[0][0]

        with jax.default_matmul_precision("highest"):  # or a GPU would round the operands
            return jax.lax.map(one, episodes)  # a batch would be summed in another order


class _Wait:
    """For a serve. Frames do not tell of lost lives, but a game that waits shows nothing new."""

    def __init__(self) -> None:
        self.seen: deque[int] = deque(maxlen=REMEMBERED_PICTURES)
        self.stale = STALE_PICTURES

    def is_over(self, frame: np.ndarray) -> bool:
        due, picture = self.stale >= STALE_PICTURES, hash(frame.tobytes())
        self.stale = self.stale + 1 if picture in self.seen and not due else 0
        self.seen.append(picture)
        return due
