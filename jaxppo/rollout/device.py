"""Rollouts in a pure JAX environment, as one `lax.scan`."""

import jax
from jax import Array, lax

from jaxppo.rollout.decision import Actors, Driver, Row, decide
from jaxppo.types import Agent, Env, PyTree


def device_driver(agent: Agent, env: Env) -> Driver:
    """Return a pure function (key, policy, actors) -> (actors, rows [T, N, ...])."""

    def drive(key: Array, policy: PyTree, actors: Actors) -> tuple[Actors, Row]:
        def step(actors: Actors, step_key: Array) -> tuple[Actors, Row]:
            carry, row = decide(agent, step_key, policy, actors.carry, actors.timestep)
            env_state, timestep = env.step(actors.env, row.action)
            return Actors(env_state, carry, timestep), row

        return lax.scan(step, actors, jax.random.split(key, agent.num_steps))

    return drive
