"""From a request to train to the settings and the directory of each seed. Nothing is started."""

import itertools
import re
import time
from pathlib import Path
from typing import NamedTuple

from jaxppo.errors import UsageError
from jaxppo.fields import Values
from jaxppo.presets.resolving import resolve
from jaxppo.settings.stored import read_settings, resumed
from jaxppo.settings.whole import Settings
from jaxppo.storage.directory import RunDirectory
from jaxppo.training.first_weights import following_the_weights

MAX_SEEDS = 1024


class Job(NamedTuple):
    """One seed's run, before it starts."""

    settings: Settings
    directory: RunDirectory


class Plan(NamedTuple):
    """All that a command is to train."""

    path: Path  # the run's directory, or the one that holds a directory for each seed
    jobs: list[Job]
    resume: bool


def plan(given: Values, path: Path | None, resume: bool, num_seeds: int) -> Plan:
    """Settle each seed's settings, from what was `given` and from any run that is resumed."""
    if not 1 <= num_seeds <= MAX_SEEDS:
        raise UsageError(f"--num-seeds must be between 1 and {MAX_SEEDS}, not {num_seeds}")
    if resume and path is None:
        raise UsageError("--resume needs --run-dir")

    def stored_in(folder: Path | None) -> Settings | None:
        is_there = resume and folder is not None and RunDirectory(folder).holds_run()
        return read_settings(RunDirectory(folder)) if is_there and folder else None

    def settle(folder: Path | None, given: Values) -> Settings:
        if (stored := stored_in(folder)) is not None:
            return resumed(stored, given)
        return following_the_weights(resolve(given), given)

    found = _seeds_in(path) if resume and path else []
    if num_seeds == 1 and not found:
        settings = settle(path, given)
        path = path or _new_path(settings)
        return Plan(path, [Job(settings, RunDirectory(path))], resume)

    if path and RunDirectory(path).holds_run():
        raise UsageError(f"{path} holds a single run; choose another --run-dir")
    first_seed = found[0] if found else given.get("seed", 0)
    if given.get("seed", first_seed) != first_seed:
        raise UsageError(f"the seeds in {path} start at {first_seed}, not {given['seed']}")
    missing = (seed for seed in itertools.count(first_seed) if seed not in found)
    seeds = sorted([*found, *itertools.islice(missing, max(num_seeds - len(found), 0))])

    first = settle(path and path / f"seed-{first_seed}", given | {"seed": first_seed})
    path = path or _new_path(first)
    jobs = [Job(first, RunDirectory(path / f"seed-{first_seed}"))]
    for seed in seeds[1:]:
        settings, folder = first.replace(seed=seed), path / f"seed-{seed}"
        if (stored := stored_in(folder)) is not None:
            resumed(stored, {name: x for name, x in settings.flat().items() if name != "env"})
        jobs.append(Job(settings, RunDirectory(folder)))
    return Plan(path, jobs, resume)


def _seeds_in(path: Path) -> list[int]:
    names = (folder.name.removeprefix("seed-") for folder in path.glob("seed-*") if folder.is_dir())
    return sorted(int(name) for name in names if name.isdecimal())


def _new_path(settings: Settings) -> Path:
    name = f"{settings.env.env}-{settings.run.preset}-seed{settings.run.seed}"
    return Path("runs", re.sub(r"[^\w.-]", "-", name) + time.strftime("-%m%d-%H%M%S"))
