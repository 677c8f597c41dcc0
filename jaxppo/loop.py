"""The training loop: collect T steps from N environments, update the agent, and repeat."""

from collections.abc import Iterator, Sequence

import jax
from jax import Array

from jaxppo.errors import UsageError
from jaxppo.hardware.mesh import DeviceMesh
from jaxppo.iteration import Schedule, make_iteration
from jaxppo.state import RunState, begin, placed
from jaxppo.types import Agent, Env, Metrics

__all__ = ["RunState", "begin", "iterate"]


def iterate(
    key: Array,
    agent: Agent,
    env: Env,
    total_steps: int,
    start: RunState | None = None,
    devices: Sequence[jax.Device] | None = None,
) -> Iterator[tuple[RunState, Metrics]]:
    """Train, and yield the run's whole state and its metrics after each iteration.

    A state is valid until the next iteration, which reuses some of its memory. To keep one, call
    `jax.device_get` on it.

    Args:
        key: the source of all the run's randomness.
        agent: the algorithm, as from `jaxppo.ppo.make`.
        env: the environments, as from `jaxppo.envs.make`.
        total_steps: the steps of all environments together, rounded up to whole iterations.
        start: a state to resume from, whose own key then replaces `key`. Device environments carry
            on exactly, and host environments restart their episodes.
        devices: those that an agent with an `axis_name` trains on. By default, all of them.

    Raises:
        NotFiniteError: if an observation, reward, action, loss or weight is not finite. Its
            `last_good_state` is the state before that iteration.
    """
    if total_steps < 1:
        raise UsageError(f"total_steps must be at least 1, not {total_steps}")
    mesh = DeviceMesh(agent.axis_name, devices)  # with one device, this does nothing
    schedule = Schedule.of(agent, env, mesh, total_steps)
    advance = make_iteration(agent, env, mesh, schedule)

    state = placed(start or begin(key, agent, env, mesh), agent, env, mesh)
    while state.iteration < schedule.iterations:
        state, metrics = advance(state)
        yield state, metrics
