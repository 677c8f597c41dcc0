"""One iteration as compiled programs: a rollout, then an update, for one run or several."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxppo import hardware, rollout
from jaxppo.losses import total
from jaxppo.rollout import Actors, Row, all_finite
from jaxppo.sharding import Shards
from jaxppo.types import SHARED, Agent, Env, Metrics

# Each use of the run's key has a stream of its own.
INIT, RESET, ACT, UPDATE = range(4)
# What each entry of the metrics' `faults` says was not finite.
CHECKED = "reward", "action", "loss", "weight"

# (key, iteration, progress), the agent's state, the actors -> the last two, and metrics
Iteration = Callable[[Any, Any, Any], tuple[Any, Any, Any]]


@jax.jit
def stream(key: Array, use: int, iteration: int) -> Array:
    return jax.random.fold_in(jax.random.fold_in(jax.random.wrap_key_data(key), use), iteration)


def make(agent: Agent, env: Env, shards: Shards, runs: int) -> Iteration:
    """Each argument and result has an entry for each run."""

    def learn(clock: Any, learner: Any, actors: Actors, rows: Row) -> tuple[Any, Metrics]:
        key, i, progress = clock
        batch, last_obs, metrics = rollout.assemble(rows, actors, shards.axis_name)
        key = shards.own(stream(key, UPDATE, i))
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
        actors, rows = drive(shards.own(stream(clock[0], ACT, clock[1])), learner.policy, actors)
        learner, metrics = learn(clock, learner, actors, rows)
        return learner, actors, metrics

    mapped = shards.map(iteration, (SHARED, axes, actor_axes), (axes, actor_axes, SHARED))
    return hardware.jit(_for_runs(mapped, runs), donate_argnums=(1, 2))


def _on_host(agent: Agent, env: Env, shards: Shards, learn: Callable[..., Any]) -> Iteration:
    drive = rollout.host_driver(agent, env, shards)

    def iteration(clock: Any, learner: Any, actors: Actors) -> tuple[Any, Actors, Metrics]:
        actors, rows = drive(stream(clock[0], ACT, clock[1]), learner.policy, actors)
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
