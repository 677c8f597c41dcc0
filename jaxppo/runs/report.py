"""What a run says as it starts, and what it leaves for people as it ends."""

import contextlib
import importlib.metadata
import json
import platform
from collections.abc import Callable
from typing import Any

import jax

from jaxppo.envs.config import TEST_SEED, count_cores
from jaxppo.errors import UsageError
from jaxppo.hardware.devices import cpu_name, device_name
from jaxppo.runs import curve, evaluation, files, metrics
from jaxppo.runs.directory import RunDirectory
from jaxppo.runs.policy import load_policy
from jaxppo.runs.settings import Settings

LIBRARIES = ("jaxppo", "jax", "flax", "optax", "numpy", "gymnasium", "ale-py", "envpool")


def headline(settings: Settings, devices: int, gigabytes: float) -> str:
    env, agent = settings.env, settings.agent
    own = "network" in settings.run.custom
    device = f"{devices} x " * (devices > 1) + device_name()
    return " | ".join(
        [
            f"{env.env}, preset {settings.run.preset}",
            f"backend {env.backend}, {env.num_envs} environment{'s' * (env.num_envs > 1)}",
            f"network {'custom' if own else agent.describe(env.spec)}",
            env.aids,
            f"device {device}, precision {agent.precision}, about {gigabytes:.1f} GB",
        ]
    )


def finish(
    settings: Settings,
    directory: RunDirectory,
    totals: dict[str, Any],
    clock: Callable[[], float],
    network: Any,
) -> None:
    """Draw the curve, evaluate, and write the summary, which marks the run as finished."""
    title = f"{settings.env.env}, {settings.run.preset}, seed {settings.run.seed}"
    picture = curve.draw(metrics.read(directory.metrics), title, settings.env.return_label)
    files.write_atomically(directory.curve, picture)
    directory.video.unlink(missing_ok=True)
    result = _evaluate(settings, directory, network) if settings.run.eval_episodes else None
    machine = {
        "device": device_name(),
        "cpu": cpu_name(),
        "cores": count_cores(),
        "precision": settings.agent.precision,
        "devices": settings.run.devices_for(jax.process_count()),
    }
    summary = totals | {"seconds": clock(), "evaluation": result}
    summary |= {"versions": _versions(), "hardware": machine}
    files.write_atomically(directory.summary, json.dumps(summary, indent=2).encode() + b"\n")
    print(f"{summary['steps']:,} steps; finished after {summary['seconds']:.1f} s")
    if result:
        print(evaluation.describe(result))
    if result and "no_video" in result:
        print(f"no video: {result['no_video']}")
    latest = list(directory.saved("step").values())[-1]
    for path in (latest, directory.metrics, directory.summary, directory.curve, directory.video):
        if path.exists():
            print(f"wrote {path}")


def _evaluate(settings: Settings, directory: RunDirectory, network: Any) -> dict[str, Any] | None:
    try:
        settings.env.require_gymnasium()
    except UsageError as error:
        print(f"not evaluated: {error}")
        return None
    episodes = settings.run.eval_episodes
    print(f"evaluating {episodes} episodes on Gymnasium", flush=True)
    policy = load_policy(directory.path, network=network)
    policy.config = settings.env  # which may hold a factory
    return evaluation.evaluate(policy, episodes, TEST_SEED, directory.video)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
