"""Rollouts of `atari` on Breakout: our host driver against envpool's XLA interface in a scan."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import envpool
import jax

from benchmarks import output
from jaxppo import envs, hardware, loop, ppo, resolve, rollout
from jaxppo.sharding import Shards
from jaxppo.types import Env, TimeStep

ROUNDS = 8


def inside_xla(host: Env) -> Env:
    """With no handling of lives, which can only flatter it."""
    pool = envpool.make_gymnasium("Breakout-v5", num_envs=host.num_envs, stack_num=1)
    pool.reset()
    handle, _, _, step_pool = pool.xla()

    def step(handle: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        handle, (frame, reward, terminated, truncated, _) = step_pool(handle, action)
        over = terminated | truncated
        return handle, TimeStep(frame, reward, terminated, truncated, reward, over)

    def reset(key: jax.Array) -> tuple[Any, TimeStep]:
        return handle, host.reset(key)[1]

    return host._replace(on_device=True, reset=reset, step=step, close=pool.close)


def timer(agent: Any, env: Env, drive: rollout.Driver) -> Callable[[], float]:
    key = jax.random.key(0)
    _, _, learner, actors = loop.begin(key, agent, env)

    def rate() -> float:
        nonlocal actors
        start = time.perf_counter()
        actors, _ = jax.block_until_ready(drive(key, learner.policy, actors))
        return agent.num_steps * env.num_envs / (time.perf_counter() - start)

    rate()
    return rate


def main() -> None:
    args = output.parser(__doc__).parse_args()
    settings = resolve.new_run({"env": "Breakout-v5"})
    host, agent = envs.build(settings.env), ppo.make(settings.env.spec, settings.agent)
    scanned = inside_xla(host)
    timers = {
        "XLA interface": timer(agent, scanned, hardware.jit(rollout.device_driver(agent, scanned))),
        "host driver": timer(agent, host, rollout.host_driver(agent, host, Shards())),
    }
    rates = zip(*([rate() for rate in timers.values()] for _ in range(ROUNDS)), strict=True)
    rows = [
        {"driver": name, "steps/s": statistics.median(x), "least": min(x), "most": max(x)}
        for name, x in zip(timers, rates, strict=True)
    ]
    output.publish(args.out / "envpool_xla.json", rows)


if __name__ == "__main__":
    main()
