"""Rollouts of `atari` on Breakout: our host driver against envpool's XLA interface in a scan."""

import statistics
import time
from collections.abc import Callable

import envpool
import jax

from benchmarks import output
from jaxppo import envs, hardware, loop, ppo, presets, rollout
from jaxppo.hardware.mesh import DeviceMesh
from jaxppo.rollout.decision import Driver
from jaxppo.types import Agent, Env, TimeStep

ROUNDS = 8


def inside_xla(host: Env) -> Env:
    """Make Breakout a device environment, through envpool's XLA interface.

    It has no handling of lives, which can only flatter it.
    """
    pool = envpool.make_gymnasium("Breakout-v5", num_envs=host.num_envs, stack_num=1)
    pool.reset()
    handle, _, _, step_pool = pool.xla()

    def step(handle: jax.Array, action: jax.Array) -> tuple[jax.Array, TimeStep]:
        handle, (frame, reward, terminated, truncated, _) = step_pool(handle, action)
        over = terminated | truncated
        return handle, TimeStep(frame, reward, terminated, truncated, reward, over)

    def reset(key: jax.Array) -> tuple[jax.Array, TimeStep]:
        _, first = host.reset(key)
        return handle, first._replace(info={})  # a scan needs what `step` gives, which has no lives

    return host._replace(on_device=True, reset=reset, step=step, close=pool.close)


def timer(agent: Agent, env: Env, drive: Driver) -> Callable[[], float]:
    """Warm a driver up, and return a function that gives the steps per second of one rollout."""
    key = jax.random.key(0)
    state = loop.begin(key, agent, env)
    policy, actors = state.agent.policy, state.actors

    def rate() -> float:
        nonlocal actors
        start = time.perf_counter()
        actors, _ = jax.block_until_ready(drive(key, policy, actors))
        return agent.num_steps * env.num_envs / (time.perf_counter() - start)

    rate()
    return rate


def main() -> None:
    """Print the table that the command line asks for, and save it as JSON."""
    args = output.parser(__doc__).parse_args()
    settings = presets.load(env="Breakout-v5")
    host, agent = envs.build(settings.env), ppo.make(settings.spec, settings.agent)
    scanned = inside_xla(host)
    timers = {
        "XLA interface": timer(agent, scanned, hardware.jit(rollout.device_driver(agent, scanned))),
        "host driver": timer(agent, host, rollout.host_driver(agent, host, DeviceMesh())),
    }
    rates = zip(*([rate() for rate in timers.values()] for _ in range(ROUNDS)), strict=True)
    rows = [
        {"driver": name, "steps/s": statistics.median(x), "least": min(x), "most": max(x)}
        for name, x in zip(timers, rates, strict=True)
    ]
    output.publish(args.out / "envpool_xla.json", rows)


if __name__ == "__main__":
    main()
