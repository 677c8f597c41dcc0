"""The training loop: collect T steps from N environments, update, and repeat."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxppo import hardware, rollout
from jaxppo.errors import RunError, UsageError
from jaxppo.losses import total
from jaxppo.rollout import Actors, Row, all_finite
from jaxppo.sharding import Shards, is_key
from jaxppo.types import SHARED, Agent, Env, Metrics

# Each use of the run's key has a stream of its own.
INIT, RESET, ACT, UPDATE = range(4)
CHECKED = "reward", "action", "loss", "weight"

# (key, iteration, progress), the agent's state, the actors -> the last two, and metrics
Iteration = Callable[[Any, Any, Any], tuple[Any, Any, Any]]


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
    iteration = _make_iteration(agent, env, shards, len(starts))
    for _ in range(left):
        clocks = [
            (k, i, np.float32(min(i / iterations, 1))) for k, i in zip(keys, done, strict=True)
        ]
        actors = tuple(x._replace(env=env.refresh(x.env)) for x in actors)
        learners, actors, metrics = iteration(tuple(clocks), learners, actors)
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
    key: Array, agent: Agent, env: Env, shards: Shards | None = None, policy: Any = None
) -> RunState:
    """The state of a run before its first iteration, with new weights or with those of `policy`."""
    shards = shards or Shards(agent.axis_name)
    key = jax.random.key_data(key) if is_key(key) else key
    init = agent.init
    if shards.mesh:
        init = jax.jit(init, out_shardings=shards.shardings(agent.env_axes))
    arguments = [_stream(key, INIT, 0), *([] if policy is None else [policy])]
    # Both are mostly compilation, which runs outside the interpreter's lock.
    with ThreadPoolExecutor(1) as background:
        learner = background.submit(init, *shards.copy(arguments, SHARED))
        actors = _fresh_actors(key, 0, env, shards)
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


@jax.jit
def _stream(key: Array, use: int, iteration: int) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.wrap_key_data(key), use), iteration)


def _fresh_actors(key: Array, iteration: int, env: Env, shards: Shards) -> Actors:
    key = _stream(np.asarray(key), RESET, iteration)
    if not env.on_device and shards.processes > 1:
        key = jax.random.fold_in(key, jax.process_index())
    state, timestep = env.reset(key)
    return Actors(state, rollout.begin(env.spec, _count_envs(env, shards)), timestep)


def _make_iteration(agent: Agent, env: Env, shards: Shards, runs: int) -> Iteration:
    """Each argument and result has an entry for each run."""

    def learn(clock: Any, learner: Any, actors: Actors, rows: Row) -> tuple[Any, Metrics]:
        key, i, progress = clock
        batch, last_obs, metrics = rollout.assemble(rows, actors, shards.axis_name)
        key = shards.own(_stream(key, UPDATE, i))
        learner, losses = agent.update(key, learner, batch, last_obs, progress)
        faults = jnp.append(
            metrics["faults"], ~jnp.stack([all_finite(losses), all_finite(learner)])
        )
        return learner, metrics | losses | {"faults": total(faults.astype(int), shards.axis_name)}

    axes = agent.env_axes
    if not env.on_device:
        learn = shards.map(learn, (SHARED, axes, 0, 1), (axes, SHARED))
        return _for_runs(_on_host(agent, env, shards, hardware.jit(learn, donate_argnums=1)), runs)
    drive, actor_axes = rollout.device_driver(agent, env), rollout.env_axes(env)

    def iteration(clock: Any, learner: Any, actors: Actors) -> tuple[Any, Actors, Metrics]:
        actors, rows = drive(shards.own(_stream(clock[0], ACT, clock[1])), learner.policy, actors)
        learner, metrics = learn(clock, learner, actors, rows)
        return learner, actors, metrics

    mapped = shards.map(iteration, (SHARED, axes, actor_axes), (axes, actor_axes, SHARED))
    return hardware.jit(_for_runs(mapped, runs), donate_argnums=(1, 2))


def _on_host(agent: Agent, env: Env, shards: Shards, learn: Callable[..., Any]) -> Iteration:
    drive = rollout.host_driver(agent, env, shards)

    def iteration(clock: Any, learner: Any, actors: Actors) -> tuple[Any, Actors, Metrics]:
        actors, rows = drive(_stream(clock[0], ACT, clock[1]), learner.policy, actors)
        last = Actors(None, actors.carry, shards.join(actors.timestep, 0))
        learner, metrics = learn(clock, learner, last, rows)
        return learner, actors, metrics

    return iteration


def _for_runs(iteration: Iteration, runs: int) -> Iteration:
    def all_runs(*columns: Any) -> Any:
        if runs == 1:
            return tuple((x,) for x in iteration(*(column[0] for column in columns)))
        stacked = [jax.tree.map(lambda *xs: jnp.stack(xs), *column) for column in columns]
        return tuple(
            tuple(jax.tree.map(lambda x, i=i: x[i], result) for i in range(runs))
            for result in jax.vmap(iteration)(*stacked)
        )

    return all_runs


def require_finite(metrics: Metrics) -> None:
    for what, fault in zip(CHECKED, metrics.pop("faults"), strict=True):
        if fault:
            raise RunError(f"stopped at step {metrics['step']:,}: a {what} was not finite")
