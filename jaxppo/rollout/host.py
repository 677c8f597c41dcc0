"""Rollouts in environments that run on the host, as a Python loop with one compiled call a step."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxppo import transport
from jaxppo.axis import DeviceAxis
from jaxppo.hardware import compiling
from jaxppo.hardware.mesh import DeviceMesh
from jaxppo.rollout.decision import Actors, Carry, Driver, Row, decide
from jaxppo.types import SHARED, Agent, Env, Observation, PyTree


class _Recording(NamedTuple):
    """A rollout in the making. It stays on the device, and each step writes into it in place."""

    carry: Carry
    rows: Row  # [T, N, ...]
    t: Array  # the row to write next


def host_driver(agent: Agent, env: Env, mesh: DeviceMesh) -> Driver:
    """Return a function (key, policy, actors) -> (actors, rows [T, N, ...]).

    Only the actions come back from the device. The rows are valid until the next call.
    """
    axis = DeviceAxis(agent.axis_name)
    rows: Row | None = None
    info_names: list[str] = []

    def record(
        key: Array, policy: PyTree, recording: _Recording, frame: Observation, numbers: Array
    ) -> tuple[_Recording, Array]:
        timestep = transport.from_numbers(frame, numbers, info_names)
        step_key = axis.own_key(jax.random.fold_in(key, recording.t))
        carry, row = decide(agent, step_key, policy, recording.carry, timestep)
        write_row = partial(lax.dynamic_update_index_in_dim, index=recording.t, axis=0)
        written = jax.tree.map(write_row, recording.rows, row)
        return _Recording(carry, written, recording.t + 1), row.action

    axes = _Recording._make([0, 1, SHARED])
    compiled = compiling.jit(
        mesh.map(record, in_axes=(SHARED, SHARED, axes, 0, 1), out_axes=(axes, 0)), donate_argnums=2
    )

    def blank_rows(key: Array, policy: PyTree, actors: Actors) -> Row:
        numbers = np.array(transport.numbers_of(actors.timestep, info_names), np.float32)
        timestep = transport.from_numbers(actors.timestep.frame, numbers, info_names)
        arguments = key, policy, actors.carry, mesh.from_own_rows(timestep, 0)
        _, row = jax.eval_shape(partial(decide, agent), *arguments)
        blank = jax.tree.map(lambda x: np.zeros((agent.num_steps, *x.shape), x.dtype), row)
        return mesh.copy(blank, 1)

    def drive(key: Array, policy: PyTree, actors: Actors) -> tuple[Actors, Row]:
        nonlocal rows
        policy = agent.for_acting(policy)
        if rows is None:
            info_names.extend(actors.timestep.info)
            rows = blank_rows(key, policy, actors)
        env_state, timestep = actors.env, actors.timestep
        # A recording is written in place, and the caller's state must stay whole.
        carry = jax.tree.map(jnp.copy, actors.carry)
        recording = _Recording(carry, rows, mesh.copy(np.uint32(0), SHARED))
        for _ in range(agent.num_steps):
            frame = mesh.from_own_rows(timestep.frame, 0)
            numbers = mesh.from_own_rows(
                np.array(transport.numbers_of(timestep, info_names), np.float32), 1
            )
            recording, action = compiled(key, policy, recording, frame, numbers)
            env_state, timestep = env.step(env_state, mesh.own_rows(action))
        rows = recording.rows
        return Actors(env_state, recording.carry, timestep), rows

    return drive
