"""Frames per second of each CarRacing, with full 96x96 RGB frames and random actions.

Each case plays whole episodes, so resets are included. Compilation is left out.
"""

import statistics
import time
from collections.abc import Callable

import envpool
import gymnasium
import jax
import numpy as np

from benchmarks import output
from jaxppo import hardware
from jaxppo.envs.car_racing import env as pure

OURS = "jaxppo:jaxppo/CarRacing-v3"
FRAMES = 1000
# The states of some environments, and their latest frames.
Carry = tuple[pure.State, jax.Array]


def random_actions(count: int) -> np.ndarray:
    """Draw uniform actions for `count` environments: [FRAMES, count, 3]."""
    return np.random.default_rng(0).uniform([-1, 0, 0], 1, (FRAMES, count, 3)).astype(np.float32)


def through_interface(
    env: gymnasium.Env | gymnasium.vector.VectorEnv, count: int | None
) -> Callable[[], int]:
    """Return a function that plays through Gymnasium's interface, and counts the frames.

    `count` is the number of environments, or None for one that is not a vector.
    """
    actions = random_actions(count) if count else random_actions(1)[:, 0]
    env.reset()
    env.step(actions[0])

    def play() -> int:
        env.reset()
        for action in actions:
            if np.any(env.step(action)[2]) and not count:
                env.reset()
        return FRAMES * (count or 1)

    return play


def in_a_scan(count: int) -> Callable[[], int]:
    """Return a function that plays `count` episodes as one program, and counts the frames."""

    def step(carry: Carry, action: jax.Array) -> tuple[Carry, None]:
        state, frames, *_ = jax.vmap(pure.step)(carry[0], action)
        return (state, frames), None

    @hardware.jit
    def episodes(keys: jax.Array, actions: jax.Array) -> jax.Array:
        return jax.lax.scan(step, jax.vmap(pure.reset)(keys), actions)[0][1]

    inputs = jax.random.split(jax.random.key(0), count), jax.device_put(random_actions(count))
    compiled = episodes.lower(*inputs).compile()
    return lambda: FRAMES * len(compiled(*inputs).block_until_ready())


def main() -> None:
    """Print the table that the command line asks for, and save it as JSON."""
    parser = output.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    many = 64 if jax.default_backend() == "cpu" else 4096
    pool = envpool.make_gymnasium("CarRacing-v3", num_envs=16)
    cases = {
        "Gymnasium, one environment": through_interface(gymnasium.make("CarRacing-v3"), None),
        "jaxppo, `gymnasium.make`": through_interface(gymnasium.make(OURS), None),
        "envpool, 16 environments": through_interface(pool, 16),
        **{
            f"jaxppo, `make_vec` of {n}": through_interface(gymnasium.make_vec(OURS, n), n)
            for n in (16, 64, 256)
        },
        f"jaxppo, `vmap` of {many} in a `scan`": in_a_scan(many),
    }
    rates: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(args.rounds):
        for name, play in cases.items():
            start = time.perf_counter()
            rates[name].append(play() / (time.perf_counter() - start))
    single, _, pooled, *_ = map(statistics.median, rates.values())
    rows = [
        {"case": name, "frames/s": (rate := statistics.median(x)), "least": min(x), "most": max(x)}
        | {"x Gymnasium": rate / single, "x envpool": rate / pooled}
        for name, x in rates.items()
    ]
    output.publish(args.out / "simulator.json", rows)


if __name__ == "__main__":
    main()
