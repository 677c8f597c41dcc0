"""The whole state of a run: how it begins, how it is placed on devices, and its random keys."""

import enum
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxppo.errors import UsageError
from jaxppo.hardware.mesh import DeviceMesh, is_key
from jaxppo.large_parts import Ring
from jaxppo.rollout.decision import Actors, first_carry
from jaxppo.types import SHARED, Agent, Env, PyTree


class RunState(NamedTuple):
    """Everything that the next iteration of a run depends on."""

    key: Array  # the data of the run's key, from which each iteration's keys are derived
    iteration: int  # how many are done
    agent: PyTree  # the agent's own state
    actors: PyTree  # an `Actors`; or None, and then the environments start afresh


class Use(enum.IntEnum):
    """The uses of a run's key, each of which has a random stream of its own."""

    INIT = 0
    RESET = 1
    ACT = 2
    UPDATE = 3


@jax.jit
def key_for(key_data: Array, use: Use, iteration: int) -> Array:
    """Derive the key for one use in one iteration, so that resuming needs no other keys."""
    return jax.random.fold_in(
        jax.random.fold_in(jax.random.wrap_key_data(key_data), use), iteration
    )


def begin(
    key: Array,
    agent: Agent,
    env: Env,
    mesh: DeviceMesh | None = None,
    policy: PyTree = None,
    reset: bool = True,
) -> RunState:
    """Return the state of a run before its first iteration.

    Args:
        key: the run's key.
        agent: the algorithm.
        env: the environments.
        mesh: the devices. By default, all of them if the agent has an `axis_name`, or else one.
        policy: trained weights to start from.
        reset: false leaves the environments alone, and `actors` None.
    """
    mesh = mesh or DeviceMesh(agent.axis_name)
    key = jax.random.key_data(key) if is_key(key) else key
    init = agent.init
    if mesh.axis_name is not None:
        init = jax.jit(init, out_shardings=mesh.shardings(agent.env_axes))
    arguments = [key_for(key, Use.INIT, 0)] + ([] if policy is None else [policy])
    # Both are mostly compilation, which runs outside the interpreter's lock.
    with ThreadPoolExecutor(1) as background:
        agent_state = background.submit(init, *mesh.copy(arguments, SHARED))
        actors = _reset(key, 0, agent, env, mesh) if reset else None
    return RunState(key, 0, agent_state.result(), actors)


def placed(state: RunState, agent: Agent, env: Env, mesh: DeviceMesh) -> RunState:
    """Copy a state onto the devices, ready for an iteration. The caller's state stays whole.

    A host environment's state cannot be kept, so past the first iteration its episodes restart.
    """
    actors = state.actors
    if actors is None or (state.iteration and not env.on_device):
        actors = _reset(state.key, state.iteration, agent, env, mesh)
    if env.on_device:
        actors = mesh.copy(actors, actors_axes(env))
    else:
        actors = actors._replace(carry=mesh.copy(actors.carry, 0))
    agent_state = _copy_all_but_rings(state.agent, agent.env_axes, mesh)
    return RunState(mesh.copy(state.key, SHARED), int(state.iteration), agent_state, actors)


def refreshed(state: RunState, env: Env) -> RunState:
    """Give the environments their upkeep between two rollouts."""
    return state._replace(actors=state.actors._replace(env=env.refresh(state.actors.env)))


def count_envs(env: Env, mesh: DeviceMesh) -> int:
    """Return the number of environments in all processes together."""
    count = env.num_envs * (1 if env.on_device else mesh.processes)
    if count % mesh.size:
        raise UsageError(f"{mesh.size} devices cannot share {count} environments equally")
    return count


def actors_axes(env: Env) -> Actors:
    """Return the axes on which a device environment's `Actors` are split between devices."""
    return Actors(env=env.env_axes, carry=0, timestep=0)  # type: ignore[arg-type]


def _reset(key_data: Array, iteration: int, agent: Agent, env: Env, mesh: DeviceMesh) -> Actors:
    key = key_for(np.asarray(key_data), Use.RESET, iteration)
    if not env.on_device and mesh.processes > 1:
        key = jax.random.fold_in(key, jax.process_index())
    env_state, timestep = env.reset(key)
    return Actors(env_state, first_carry(agent, env.spec, count_envs(env, mesh)), timestep)


def _copy_all_but_rings(tree: PyTree, axes: PyTree, mesh: DeviceMesh) -> PyTree:
    """A replay that is on a device already is taken over, since two might not fit."""

    def copy(part: PyTree, axis: PyTree) -> PyTree:
        if isinstance(part, Ring) and isinstance(jax.tree.leaves(part.rows)[0], Array):
            rows = jax.device_put(part.rows, mesh.shardings(axis.rows))
            return Ring(rows, mesh.copy_array(part.written, SHARED))
        return jax.tree.map(mesh.copy_array, part, axis)

    axes = jax.tree.broadcast(axes, tree)
    return jax.tree.map(copy, tree, axes, is_leaf=lambda part: isinstance(part, Ring))
