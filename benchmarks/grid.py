"""Steps per second of each preset on each backend, with 1, 8 and 256 environments.

Rollouts are cut short, so that a cell takes seconds. The work for a step is the preset's own. A
cell is empty if it would take minutes.
"""

import contextlib
import itertools
from functools import partial

from benchmarks import output, process, timing, trainers
from jaxppo import presets, td3
from jaxppo.errors import UsageError
from jaxppo.fields import Values
from jaxppo.presets import PRESETS
from jaxppo.settings.whole import Settings

COUNTS, BACKENDS = (1, 8, 256), ("jax", "envpool", "subprocess")
GAMES = {"car-racing": "CarRacing-v3", "atari": "Qbert-v5"}
OTHERS = {
    "vector": {"env": "Acrobot-v1"},
    "picture": {"env": "benchmarks.aim:Aim-v0", "env_kwargs": {"height": 75, "width": 101}},
    "picture-small": {"env": "benchmarks.aim:Aim-v0", "env_kwargs": {"height": 19, "width": 30}},
}
# The most steps in a rollout: of cheap ones, of dear ones, and of those with an update each.
CHEAP, DEAR, DEEP = 8192, 512, 8


def settings_for(preset: str, backend: str, count: int) -> Settings | None:
    """Return the settings of one cell, with short rollouts, or None if the cell is left empty."""
    given: Values = OTHERS.get(preset) or {"env": GAMES[PRESETS[preset].family]}
    given = given | {"preset": preset, "backend": backend, "num_envs": count, "total_steps": 10**9}
    with contextlib.suppress(UsageError):
        whole = presets.load(**given)
        cheap = not whole.spec.has_pictures and (backend == "jax" or preset in OTHERS)
        most = CHEAP if cheap else DEAR
        if isinstance(whole.agent, td3.Config):
            given |= {"learning_starts": 0, "buffer_size": 10_000}
            most = DEEP if whole.agent.updates_per_step >= 1 else most
        return presets.load(**given, num_steps=min(whole.agent.num_steps, most // count))
    return None


def rate(settings: Settings) -> float:
    """Measure the steps per second of training with these settings."""
    with contextlib.closing(trainers.run_jaxppo(settings)) as iterations:
        # A replay needs a few rows before it gives a sample.
        for _ in range(getattr(settings.agent, "n_step", 0) // settings.agent.num_steps):
            next(iterations)
        return trainers.batch_size(settings) / timing.median(partial(next, iterations))


def rates(preset: str, backend: str) -> dict[str, float | None]:
    """Measure one row of the grid: steps per second by the number of environments."""
    cells = {str(count): settings_for(preset, backend, count) for count in COUNTS}
    return {name: settings and rate(settings) for name, settings in cells.items()}


def main() -> None:
    """Print the table that the command line asks for, and save it as JSON."""
    parser = output.parser(__doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=BACKENDS)
    args, rows = parser.parse_args(), []
    for preset, backend in itertools.product(args.presets, args.backends):
        if settings_for(preset, backend, 1):
            cells = process.call(rates, preset, backend).result
            rows.append({"preset": preset, "backend": backend} | cells)
            print(rows[-1], flush=True)
    output.publish(args.out / "grid.json", rows)


if __name__ == "__main__":
    main()
