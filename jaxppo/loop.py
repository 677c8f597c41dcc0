"""The training loop: collect T steps from N environments, update, and repeat."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxppo import iteration, rollout
from jaxppo.errors import RunError, UsageError
from jaxppo.iteration import CHECKED, INIT, RESET, stream
from jaxppo.rollout import Actors
from jaxppo.sharding import Shards, is_key
from jaxppo.types import SHARED, Agent, Env, Metrics


class RunState(NamedTuple):
    key: Array
    iteration: int
    agent: Any
    actors: Actors | None  # None on resuming makes the environments start afresh


def iterate(
    key: Array,
    agent: Agent,
    env: Env,
    total_steps: int,
    start: RunState | None = None,
    devices: Sequence[Any] | None = None,
) -> Iterator[tuple[RunState, Metrics]]:
    """Train, yielding the run's whole state and its metrics after each iteration.

    A state is valid until the next iteration, which reuses its memory: keep one with
    `jax.device_get`. `start` resumes from a state, whose own key then replaces `key`. Device
    environments carry on exactly, and host ones restart their episodes. An agent with an
    `axis_name` trains on `devices`, by default all of them.

    Raises:
        RunError: if a reward, action, loss or weight is not finite. That state is not yielded.
    """
    shards = Shards(agent.axis_name, devices)
    start = start or begin(key, agent, env, shards)
    for ((state, metrics),) in iterate_together([start], agent, env, total_steps, shards):
        require_finite(metrics)
        yield state, metrics


def iterate_together(
    starts: Sequence[RunState], agent: Agent, env: Env, total_steps: int, shards: Shards
) -> Iterator[list[tuple[RunState, Metrics]]]:
    """Several runs on a device environment as one vmapped program, until the last has finished.

    Pass each run's metrics to `require_finite` before using its state.
    """
    if total_steps < 1:
        raise UsageError(f"total_steps must be at least 1, not {total_steps}")
    batch = _count_envs(env, shards) * agent.num_steps
    iterations = -(-int(total_steps) // batch)
    left = iterations - min(int(start.iteration) for start in starts)
    if left < 1:
        return
    keys, done, learners, actors = zip(
        *(_resume(x, agent, env, shards) for x in starts), strict=True
    )
    step = iteration.make(agent, env, shards, len(starts))
    for _ in range(left):
        clocks = [
            (k, i, np.float32(min(i / iterations, 1))) for k, i in zip(keys, done, strict=True)
        ]
        actors = tuple(x._replace(env=env.refresh(x.env)) for x in actors)
        learners, actors, metrics = step(tuple(clocks), learners, actors)
        done = tuple(i + 1 for i in done)
        states = map(RunState, keys, done, learners, actors)
        yield [
            (
                state,
                {name: x.tolist() for name, x in numbers.items()}
                | {"step": state.iteration * batch},
            )
            for state, numbers in zip(states, jax.device_get(metrics), strict=True)
        ]


def begin(
    key: Array,
    agent: Agent,
    env: Env,
    shards: Shards | None = None,
    policy: Any = None,
    reset: bool = True,
) -> RunState:
    """The state of a run before its first iteration, with new weights or with those of `policy`."""
    shards = shards or Shards(agent.axis_name)
    key = jax.random.key_data(key) if is_key(key) else key
    init = agent.init
    if shards.mesh:
        init = jax.jit(init, out_shardings=shards.shardings(agent.env_axes))
    arguments = [stream(key, INIT, 0), *([] if policy is None else [policy])]
    # Both are mostly compilation, which runs outside the interpreter's lock.
    with ThreadPoolExecutor(1) as background:
        learner = background.submit(init, *shards.copy(arguments, SHARED))
        actors = _fresh_actors(key, 0, env, shards) if reset else None
    return RunState(key, 0, learner.result(), actors)


def _count_envs(env: Env, shards: Shards) -> int:
    count = env.num_envs * (1 if env.on_device else shards.processes)
    if count % shards.count:
        raise UsageError(f"{shards.count} devices cannot share {count} environments equally")
    return count


def _resume(start: RunState, agent: Agent, env: Env, shards: Shards) -> RunState:
    """A copy, which leaves the caller's state whole."""
    actors = start.actors
    if actors is None or (start.iteration and not env.on_device):
        actors = _fresh_actors(start.key, start.iteration, env, shards)
    if env.on_device:
        actors = shards.copy(actors, rollout.env_axes(env))
    else:
        actors = actors._replace(carry=shards.copy(actors.carry, 0))
    learner = shards.copy(start.agent, agent.env_axes)
    return RunState(shards.copy(start.key, SHARED), int(start.iteration), learner, actors)


def _fresh_actors(key: Array, done: int, env: Env, shards: Shards) -> Actors:
    key = stream(np.asarray(key), RESET, done)
    if not env.on_device and shards.processes > 1:
        key = jax.random.fold_in(key, jax.process_index())
    state, timestep = env.reset(key)
    return Actors(state, rollout.begin(env.spec, _count_envs(env, shards)), timestep)


def require_finite(metrics: Metrics) -> None:
    for what, fault in zip(CHECKED, metrics.pop("faults"), strict=True):
        if fault:
            raise RunError(f"stopped at step {metrics['step']:,}: a {what} was not finite")
