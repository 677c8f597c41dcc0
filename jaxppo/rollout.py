"""Collecting experience: one body, and a driver for each place that an environment can live."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxppo import hardware
from jaxppo.losses import total
from jaxppo.sharding import Shards
from jaxppo.types import SHARED, Agent, Env, Metrics, Rollout, Spec, TimeStep, is_ring


class Carry(NamedTuple):
    """What the rollout remembers of each environment, up to the time step before the current."""

    obs: Array
    done: Array
    totals: Array  # [environments, 3]: the game's raw return and length, the life's raw return


class Row(NamedTuple):
    """A decision, beside the time step that it was a response to."""

    obs: Array
    action: Array
    extras: Any
    arrival: TimeStep  # less its frame
    totals: Array
    first: Array
    unsafe: Array  # an action was not finite, and all were replaced


class Actors(NamedTuple):
    """The state of the environments' side of a run."""

    env: Any
    carry: Carry
    timestep: TimeStep


def env_axes(env: Env) -> Any:
    return Actors(env.env_axes, 0, 0)  # type: ignore[arg-type]


def begin(spec: Spec, num_envs: int) -> Carry:
    obs = np.zeros((num_envs, *spec.observation_shape), spec.dtype)
    done, totals = np.ones(num_envs, bool), np.zeros((num_envs, 3), np.float32)
    return Carry(*jax.device_put((obs, done, totals)))


def push_frame(obs: Array, frame: Array, first: Array) -> Array:
    """Add a frame to each stack. An episode's first frame fills the whole stack."""
    depth = frame.shape[1]
    if obs.shape[1] == depth:
        return frame
    filled = jnp.concatenate([frame] * (obs.shape[1] // depth), axis=1)
    shifted = jnp.concatenate([obs[:, depth:], frame], axis=1)
    return jnp.where(first.reshape(-1, *[1] * (obs.ndim - 1)), filled, shifted)


def body(
    agent: Agent, key: Array, policy: Any, carry: Carry, timestep: TimeStep
) -> tuple[Carry, Row]:
    obs = push_frame(carry.obs, timestep.frame, carry.done)
    action, extras = agent.act(key, policy, obs)
    unsafe = ~all_finite((action, extras))
    action = jnp.where(unsafe, jnp.zeros_like(action), action)

    done = timestep.terminated | timestep.truncated
    totals = _totals(carry, timestep)
    ended = jnp.stack([timestep.game_over, timestep.game_over, done], axis=1)
    arrival = timestep._replace(frame=None)
    row = Row(obs, action, extras, arrival, totals, carry.done, jnp.full(len(obs), unsafe))
    return Carry(obs, done, jnp.where(ended, 0, totals)), row


def _totals(carry: Carry, timestep: TimeStep) -> Array:
    return carry.totals + jnp.stack([timestep.raw_reward, ~carry.done, timestep.raw_reward], axis=1)


def all_finite(tree: Any) -> Array:
    arrays = [x for x in jax.tree.leaves(tree, is_ring) if not is_ring(x)]
    floats = [x for x in arrays if jnp.issubdtype(x.dtype, jnp.inexact)]
    return jnp.array([jnp.isfinite(x).all() for x in floats], bool).all()


def assemble(
    rows: Row, actors: Actors, axis_name: str | None = None
) -> tuple[Rollout, Array, Metrics]:
    """The rollout, the observation that follows it, and the episodes that ended in it.

    An action's outcome arrives with the next row, so the last one's comes from `actors`.
    """
    _, carry, timestep = actors
    outcome, totals = jax.tree.map(
        lambda earlier, last: jnp.concatenate([earlier[1:], last[None]]),
        (rows.arrival, rows.totals),
        (timestep._replace(frame=None), _totals(carry, timestep)),
    )
    valid = ~(rows.arrival.terminated | rows.arrival.truncated)
    ends = outcome.terminated, outcome.truncated
    rollout = Rollout(rows.obs, rows.action, rows.extras, outcome.reward, *ends, valid, rows.first)
    games, lives = outcome.game_over, outcome.terminated | outcome.truncated
    ended = jnp.stack([games, games, lives], axis=-1)
    sums, counts = total((totals.sum((0, 1), where=ended), ended.sum((0, 1))), axis_name)
    metrics = dict(
        zip(("episode_return", "episode_length", "life_return"), sums / counts, strict=True)
    )
    metrics |= {"episodes": counts[0], "lives": counts[2]}
    metrics["faults"] = jnp.stack([~all_finite(outcome), rows.unsafe.any()])
    return rollout, push_frame(carry.obs, timestep.frame, carry.done), metrics


Driver = Callable[[Array, Any, Actors], tuple[Actors, Row]]


def device_driver(agent: Agent, env: Env) -> Driver:
    """A pure function, to be compiled together with the update."""

    def step(policy: Any, actors: Actors, key: Array) -> tuple[Actors, Row]:
        carry, row = body(agent, key, policy, actors.carry, actors.timestep)
        state, timestep = env.step(actors.env, row.action)
        return Actors(state, carry, timestep), row

    def drive(key: Array, policy: Any, actors: Actors) -> tuple[Actors, Row]:
        return lax.scan(partial(step, policy), actors, jax.random.split(key, agent.num_steps))

    return drive


def host_driver(agent: Agent, env: Env, shards: Shards) -> Driver:
    """One compiled call a step, which writes its row in place. Only the action comes back.

    The rows that a call returns are valid until the next call.
    """
    buffer = None

    def write(
        key: Array, policy: Any, held: tuple[Carry, Row, Array], frame: Array, scalars: Array
    ) -> tuple[tuple[Carry, Row, Array], Array]:
        carry, rows, t = held
        timestep = TimeStep.from_numbers(frame, scalars)
        carry, row = body(agent, shards.own(jax.random.fold_in(key, t)), policy, carry, timestep)
        rows = jax.tree.map(
            lambda all_, new: lax.dynamic_update_index_in_dim(all_, new, t, 0), rows, row
        )
        return (carry, rows, t + 1), row.action

    axes = 0, 1, SHARED
    step = hardware.jit(
        shards.map(write, (SHARED, SHARED, axes, 0, 1), (axes, 0)), donate_argnums=2
    )

    def drive(key: Array, policy: Any, actors: Actors) -> tuple[Actors, Row]:
        nonlocal buffer
        (state, carry, timestep), policy = actors, agent.ready(policy)
        if buffer is None:
            row = jax.eval_shape(partial(body, agent), key, policy, carry, shards.join(timestep, 0))
            blank = jax.tree.map(lambda x: np.zeros((agent.num_steps, *x.shape), x.dtype), row[1])
            buffer = shards.copy(blank, 1)
        held = carry, buffer, shards.copy(np.uint32(0), SHARED)
        for _ in range(agent.num_steps):
            # Each upload has a fixed cost, so the five numbers of an environment travel together.
            scalars = shards.join(np.array(timestep[1:], np.float32), 1)
            held, action = step(key, policy, held, shards.join(timestep[0], 0), scalars)
            state, timestep = env.step(state, shards.local(action))
        carry, buffer, _ = held
        return Actors(state, carry, timestep), buffer

    return drive
