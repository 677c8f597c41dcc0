"""The records that environments, agents and the loop pass to each other."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from jax import Array

Metrics = dict[str, Any]

# The weights of red, green and blue in grey.
LUMA = (0.299, 0.587, 0.114)
# `env_axes` is a prefix of a state's tree. It gives the axis on which each part has a row for each
# environment, and so can be split between devices, or this for a part that all of them hold.
SHARED = -1


class Spec(NamedTuple):
    """What an agent needs to know of an environment.

    A frame is a uint8 picture [channels, height, width] or a float32 vector. The agent sees the
    last `stack` frames, oldest first, joined on their first axis. An action is an integer below
    `action_size` if `discrete`, and otherwise a vector of that size in [-1, 1].
    """

    frame_shape: tuple[int, ...]
    action_size: int
    discrete: bool
    stack: int = 1
    num_envs: int = 1  # in all processes together

    @property
    def is_picture(self) -> bool:
        return len(self.frame_shape) == 3

    @property
    def dtype(self) -> str:
        return "uint8" if self.is_picture else "float32"

    @property
    def frame_size(self) -> int:
        return math.prod(self.frame_shape)

    @property
    def frame_bytes(self) -> int:
        return self.frame_size * (1 if self.is_picture else 4)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return (self.stack * self.frame_shape[0], *self.frame_shape[1:])


class TimeStep(NamedTuple):
    """What an action led to. The fields are JAX or NumPy arrays, with a row for each environment.

    The step that ends an episode carries its final frame. The next step ignores its action and
    carries the first frame of the next episode.
    """

    frame: Any
    reward: Any  # what the agent learns from: scaled, clipped or shaped
    terminated: Any
    truncated: Any
    raw_reward: Any  # what counts towards a score
    game_over: Any  # the end of a whole game, which may span several episodes (lives)

    @classmethod
    def first(cls, frame: Any) -> TimeStep:
        """Of one episode on the host."""
        return cls(frame, 0.0, False, False, 0.0, False)

    @classmethod
    def from_numbers(cls, frame: Any, numbers: Any) -> TimeStep:
        """From the five fields after `frame`, sent as floats so as to travel in one array."""
        reward, terminated, truncated, raw_reward, game_over = numbers
        return cls(frame, reward, terminated > 0, truncated > 0, raw_reward, game_over > 0)


class Rollout(NamedTuple):
    """[time, environment, ...]. Row t holds an observation, the action taken, and its outcome.

    A row is not `valid` if its observation is an episode's last: it is there only for its value.
    """

    obs: Array
    action: Array
    extras: Any  # as `Agent.act` returned them
    reward: Array
    terminated: Array
    truncated: Array
    valid: Array
    # The observation starts an episode. Only after a resume can `valid` not tell that.
    first: Array | None = None


class Ring(NamedTuple):
    """A large store in a state. Row `n` of each array is written once, at index `n % len(array)`.

    The loop neither copies nor scans one, and a checkpoint writes only its new rows.
    """

    rows: Any
    written: Array


def is_ring(part: Any) -> bool:
    return isinstance(part, Ring)


class Env(NamedTuple):
    """A batch of environments. On the device, `reset` and `step` are pure; on the host, not."""

    spec: Spec
    num_envs: int
    on_device: bool
    reset: Callable[[Array], tuple[Any, TimeStep]]  # key -> state, time step
    step: Callable[[Any, Any], tuple[Any, TimeStep]]  # state, action -> state, time step
    # Upkeep between rollouts, outside jit. Checkpoints leave out any part of the state that is
    # named `cache`, and rely on this to bring it up to date.
    refresh: Callable[[Any], Any] = lambda state: state
    close: Callable[[], None] = lambda: None
    env_axes: Any = 0


class Agent(NamedTuple):
    """An algorithm as pure functions. Its state has a field `policy`: all that acting needs."""

    init: Callable[..., Any]  # key, and perhaps a policy to start from -> state
    act: Callable[[Array, Any, Array], tuple[Array, Any]]  # key, policy, obs -> action, extras
    mode: Callable[[Any, Array], Array]  # policy, obs -> the distribution's centre
    update: Callable[..., tuple[Any, Metrics]]  # key, state, rollout, last_obs, progress
    num_steps: int  # the length of the rollouts that `update` wants
    axis_name: str | None = None  # over which `update` sums, inside `shard_map`
    env_axes: Any = SHARED
    # policy -> one that acts the same, and sooner. A host rollout calls it once.
    ready: Callable[[Any], Any] = lambda policy: policy
