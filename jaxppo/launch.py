"""From a request to train, on the command line or in Python, to finished run directories."""

import contextlib
import json
import re
import time
from pathlib import Path
from typing import Any

from jaxppo import envs, idle, resolve
from jaxppo.envs.config import count_cores
from jaxppo.envs.general.config import FROM_PYTHON
from jaxppo.errors import UsageError
from jaxppo.hardware import cluster, devices
from jaxppo.runs import comparison, memory, report, trackers, weights
from jaxppo.runs.directory import RunDirectory
from jaxppo.runs.learner import Custom
from jaxppo.runs.settings import Settings, parse
from jaxppo.runs.signals import Signals
from jaxppo.runs.training import Job, Trainer
from jaxppo.sharding import Shards

AXIS = "envs"
MAX_SEEDS = 1024


def run(
    env: Any,
    run_dir: str | Path,
    *,
    network: Any = None,
    optimizer: Any = None,
    resume: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train as the command does, and return the run's summary.

    Args:
        env: an id, a function that makes a Gymnasium environment, or a device `jaxppo.Env`.
        run_dir: where the run goes.
        network: as for `ppo.make` or `td3.make`. `load_policy` will need it too.
        optimizer: as for those.
        resume: continue the run there, or start it.
        **settings: those of the command, as in `total_steps=100_000`.
    """
    custom = Custom(network, optimizer)
    names = " ".join(name for name, part in custom._asdict().items() if part is not None)
    given = parse({k: str(x) if isinstance(x, Path) else x for k, x in settings.items()})
    given |= {"env": env, "custom": names}
    jobs = plan(given, Path(run_dir), resume, 1)
    launch(jobs, resume, time.monotonic(), cluster.Cluster(), custom)
    return json.loads(jobs[0][1].summary.read_text())


def plan(given: dict[str, Any], path: Path | None, resume: bool, seeds: int) -> list[Job]:
    """The settings and the directory of each seed. JAX has not started yet."""
    if not 1 <= seeds <= MAX_SEEDS:
        raise UsageError(f"--num-seeds must be between 1 and {MAX_SEEDS}, not {seeds}")
    if resume and path is None:
        raise UsageError("--resume needs --run-dir")

    if resume and path and (found := _seeds_in(path)):
        if "seed" in given and given["seed"] != found[0]:
            raise UsageError(f"the seeds in {path} start at {found[0]}, not {given['seed']}")
        given, seeds = given | {"seed": found[0]}, max(seeds, found[-1] - found[0] + 1, 2)

    def settle(given: dict[str, Any], directory: RunDirectory | None) -> Settings:
        if resume and directory and directory.config.exists():
            return resolve.resumed_run(directory.settings(), given)
        return resolve.new_run(given)

    def folder(parent: Path, i: int) -> RunDirectory:
        return RunDirectory(parent / f"seed-{given.get('seed', 0) + i}" if seeds > 1 else parent)

    first = settle(given, folder(path, 0) if path else None)
    if path is None:
        name = f"{first.env.env}-{first.run.preset}-seed{first.run.seed}"
        path = Path("runs", re.sub(r"[^\w.-]", "-", name) + time.strftime("-%m%d-%H%M%S"))
    if seeds > 1 and RunDirectory(path).config.exists():
        raise UsageError(f"{path} holds a single run; choose another --run-dir")
    jobs = [(first, folder(path, 0))]
    for i in range(1, seeds):
        like_first = first.flat() | {"seed": first.run.seed + i}
        jobs.append((settle(like_first, folder(path, i)), folder(path, i)))
    return jobs


def _seeds_in(path: Path) -> list[int]:
    names = (x.name.removeprefix("seed-") for x in path.expanduser().glob("seed-*"))
    return sorted(int(name) for name in names if name.isdecimal())


def launch(
    jobs: list[Job],
    resume: bool,
    began: float,
    place: cluster.Cluster,
    custom: Custom,
    whole_process: bool = False,
) -> None:
    first = jobs[0][0]
    count = _count_devices(first, place)
    _require_parts(first, custom)
    virtual_cpus = min(count // place.processes, count_cores())
    devices.configure(first.run.device, virtual_cpus, whole_process=whole_process)
    with cluster.joined(place), contextlib.ExitStack() as cleanup:
        chosen = cleanup.enter_context(devices.using(first.run.device, count))
        jobs = [(resolve.with_precision(settings), directory) for settings, directory in jobs]
        first = jobs[0][0]
        together = first.env.backend == "jax" and count == 1 and first.agent.stacks
        gigabytes = memory.require(first, chosen, len(jobs) if together else 1)
        fresh = not all(directory.saved("step") for _, directory in jobs)
        origin = weights.origin(first, custom.network) if fresh else weights.Origin()

        for _, directory in jobs if cluster.is_first_process() else ():
            cleanup.enter_context(directory.claim(resume))
        signals = cleanup.enter_context(Signals())
        print(report.headline(first, count, gigabytes), flush=True)
        for note in _notes(first):
            print(f"note: {note}", flush=True)
        # After the headline, since the first exchange makes Gloo print a line.
        cluster.require_same(f"{first.to_json()}{len(jobs)}", "the processes' settings differ")
        if not cluster.is_first_process():
            print(
                f"process {place.rank} of {place.processes}; process 0 writes the run", flush=True
            )
            cleanup.enter_context(contextlib.redirect_stdout(None))
        shards = Shards(AXIS, chosen) if count > 1 else Shards()
        run_dir = jobs[0][1].path.parent if len(jobs) > 1 else jobs[0][1].path
        trainer = Trainer(run_dir, custom, origin, shards, signals)
        for group in [jobs] if together else [[job] for job in jobs]:
            trainer.train(group, began)
            began = time.monotonic()
        if len(jobs) > 1 and cluster.is_first_process():
            print(comparison.table(comparison.groups([directory.path for _, directory in jobs])))


def _notes(settings: Settings) -> list[str]:
    advice = devices.idle_gpu_advice() if settings.run.device == "auto" else None
    return [*filter(None, [advice]), *idle.notes(settings)]


def _count_devices(settings: Settings, place: cluster.Cluster) -> int:
    count = settings.run.devices_for(place.processes)
    sizes = {"num-envs": settings.env.num_envs, "minibatch-size": settings.agent.minibatch_size}
    if count % place.processes:
        raise UsageError(f"{place.processes} processes cannot share --num-devices {count} equally")
    for name, size in sizes.items():
        if size % count:
            raise UsageError(f"{count} devices cannot share --{name} {size} equally")
    return count


def _require_parts(settings: Settings, custom: Custom) -> None:
    if settings.env.env == FROM_PYTHON and getattr(settings.env, "source", None) is None:
        raise UsageError("the run has its own environment: in Python, pass that to jaxppo.run")
    envs.require_backend(settings.env)
    trackers.require(settings)
    for name in settings.run.custom.split():
        if getattr(custom, name, None) is None:
            raise UsageError(f"the run has its own {name}: in Python, pass that to jaxppo.run")
    if settings.run.eval_interval:
        settings.env.require_gymnasium()
