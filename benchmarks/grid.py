"""Steps per second of each preset on each backend, with 1, 8 and 256 environments.

Rollouts are cut to about 512 steps, so that a cell takes seconds. The work for a step is the
preset's own.
"""

import contextlib
import itertools
import json
import time
from typing import Any

from benchmarks import output, trainers
from benchmarks.process import run_python
from jaxppo import resolve
from jaxppo.envs.atari.config import AtariConfig
from jaxppo.envs.car_racing.config import RacingConfig
from jaxppo.errors import UsageError
from jaxppo.presets import PRESETS
from jaxppo.runs.settings import Settings

COUNTS, BACKENDS = (1, 8, 256), ("jax", "envpool", "subprocess")
GAMES = {RacingConfig: "CarRacing-v3", AtariConfig: "Qbert-v5"}
OTHERS = {
    "vector": {"env": "Acrobot-v1"},
    "picture": {"env": "benchmarks.aim:Aim-v0", "env_kwargs": {"height": 75, "width": 101}},
    "picture-small": {"env": "benchmarks.aim:Aim-v0"},
}
# The deep presets make an update for each step, and a CPU manages a few a second.
MOST_DEEP_STEPS = 8


def settings_for(preset: str, backend: str, count: int) -> Settings | None:
    given: dict[str, Any] = OTHERS.get(preset) or {"env": GAMES[PRESETS[preset].game]}
    given = given | {"preset": preset, "backend": backend, "num_envs": count}
    with contextlib.suppress(UsageError):
        agent = resolve.new_run(given).agent
        steps = max(min(agent.num_steps, 512 // count), 2)
        if agent.name == "td3":
            given |= {"learning_starts": 0, "buffer_size": 10_000}
            steps = MOST_DEEP_STEPS // count if agent.updates_per_step >= 1 else steps
        return resolve.new_run(given | {"num_steps": steps})
    return None


def rate(settings: Settings) -> float:
    iterations = trainers.run_jaxppo(settings)
    # A replay needs a few rows before it gives a sample.
    for _ in range(1 + (settings.agent.name == "td3")):
        next(iterations)
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < 0.5:
        steps += next(iterations).steps
    return steps / (time.perf_counter() - start)


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--child", nargs=2, help="a preset and a backend, to run in this process")
    args = parser.parse_args()
    if args.child:
        cells = {str(count): settings_for(*args.child, count) for count in COUNTS}
        print(json.dumps({name: x and rate(x) for name, x in cells.items()}))
        return
    rows = []
    for preset, backend in itertools.product(args.presets, BACKENDS):
        if settings_for(preset, backend, 1):
            printed = run_python("-m", "benchmarks.grid", "--child", preset, backend)[0]
            rows.append(
                {"preset": preset, "backend": backend} | json.loads(printed.splitlines()[-1])
            )
            print(rows[-1], flush=True)
    output.publish(args.out / "grid.json", rows)


if __name__ == "__main__":
    main()
