"""The training loop: collect T steps from N environments, update, and repeat."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxppo import hardware, rollout
from jaxppo.errors import RunError, UsageError
from jaxppo.rollout import Actors, Row
from jaxppo.types import Agent, Env, Metrics

# Each use of the run's key has a stream of its own.
INIT, RESET, ACT, UPDATE = range(4)


class RunState(NamedTuple):
    key: Array
    iteration: int
    agent: Any
    actors: Actors | None  # None on resuming makes the environments start afresh


def iterate(
    key: Array, agent: Agent, env: Env, total_steps: int, start: RunState | None = None
) -> Iterator[tuple[RunState, Metrics]]:
    """Train, yielding the run's whole state and its metrics after each iteration.

    A state is valid until the next iteration, which reuses its memory: keep one with
    `jax.device_get`. `start` resumes from a state, whose own key then replaces `key`. Device
    environments carry on exactly, and host ones restart their episodes.

    Raises:
        RunError: if a reward, action, loss or weight is not finite. That state is not yielded.
    """
    if total_steps < 1:
        raise UsageError(f"total_steps must be at least 1, not {total_steps}")
    batch = env.num_envs * agent.num_steps
    iterations = -(-int(total_steps) // batch)
    if start is not None and start.iteration >= iterations:
        return
    key, done, learner, actors = _resume(begin(key, agent, env) if start is None else start, env)
    iteration = _make_iteration(agent, env)
    for i in range(done, iterations):
        assert actors is not None
        actors = actors._replace(env=env.refresh(actors.env))
        learner, actors, metrics = iteration(key, i, np.float32(i / iterations), learner, actors)
        metrics = {name: value.item() for name, value in jax.device_get(metrics).items()}
        metrics["step"] = (i + 1) * batch
        _require_finite(metrics)
        yield RunState(key, i + 1, learner, actors), metrics


def begin(key: Array, agent: Agent, env: Env) -> RunState:
    """The state of a run before its first iteration."""
    if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    # Both are mostly compilation, which runs outside the interpreter's lock.
    with ThreadPoolExecutor(1) as background:
        learner = background.submit(agent.init, _stream(key, INIT, 0))
        actors = _fresh_actors(key, 0, env)
    return RunState(key, 0, learner.result(), actors)


def _resume(start: RunState, env: Env) -> RunState:
    actors = start.actors
    if actors is None or (start.iteration and not env.on_device):
        actors = _fresh_actors(start.key, start.iteration, env)
    # A copy leaves the caller's state whole, and has no weak types to cause a second compilation.
    learner, actors = jax.tree.map(_copy, (start.agent, actors))
    return RunState(jax.device_put(start.key), int(start.iteration), learner, actors)


def _copy(x: Any) -> Array:
    is_key = isinstance(x, Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
    return x.copy() if is_key else jax.device_put(np.array(x))


@jax.jit
def _stream(key: Array, use: int, iteration: int) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.wrap_key_data(key), use), iteration)


def _fresh_actors(key: Array, iteration: int, env: Env) -> Actors:
    state, timestep = env.reset(_stream(key, RESET, iteration))
    return Actors(state, rollout.begin(env.spec, env.num_envs), timestep)


def _make_iteration(agent: Agent, env: Env) -> Callable[..., tuple[Any, Actors, Metrics]]:
    def learn(
        key: Array, i: int, progress: Array, learner: Any, actors: Actors, rows: Row
    ) -> tuple[Any, Metrics]:
        batch, last_obs, metrics = rollout.assemble(rows, actors.carry, actors.timestep)
        learner, losses = agent.update(_stream(key, UPDATE, i), learner, batch, last_obs, progress)
        finite = {"finite_loss": losses, "finite_weight": learner}
        return learner, metrics | losses | {k: rollout.all_finite(v) for k, v in finite.items()}

    drive = (rollout.device_driver if env.on_device else rollout.host_driver)(agent, env)
    if not env.on_device:
        learn = hardware.jit(learn, donate_argnums=3)

    def iteration(
        key: Array, i: int, progress: Array, learner: Any, actors: Actors
    ) -> tuple[Any, Actors, Metrics]:
        actors, rows = drive(_stream(key, ACT, i), learner.policy, actors)
        learner, metrics = learn(key, i, progress, learner, actors._replace(env=None), rows)
        return learner, actors, metrics

    return hardware.jit(iteration, donate_argnums=(3, 4)) if env.on_device else iteration


def _require_finite(metrics: Metrics) -> None:
    for what in ("reward", "action", "loss", "weight"):
        if not metrics.pop(f"finite_{what}"):
            raise RunError(f"stopped at step {metrics['step']:,}: a {what} was not finite")
