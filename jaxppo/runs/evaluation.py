"""Scores: whole episodes of Gymnasium's environment, with its raw reward."""

import contextlib
import copy
import dataclasses
import importlib.metadata
from collections.abc import Iterator
from functools import partial
from multiprocessing import connection
from pathlib import Path
from typing import Any

import numpy as np

from jaxppo.envs.worker import Worker
from jaxppo.errors import UsageError
from jaxppo.runs.player import CODECS, Player
from jaxppo.runs.policy import Policy


def evaluate(
    policy: Policy, episodes: int, seed: int, video: Path | None = None, live: bool = False
) -> dict[str, Any]:
    """Play exactly `episodes` episodes, and film the first. Workers do not change the result."""
    config = policy.config
    config.require_gymnasium()
    if video is not None and video.suffix.lower() not in CODECS:
        raise UsageError(f"the video must be {' or '.join(CODECS)}, not {video.name}")
    if video is not None and not video.parent.is_dir():
        raise UsageError(f"there is no folder {video.parent} for the video")
    results: dict[int, tuple[float, bool]] = {}
    queue = iter(range(episodes))

    def lane(worker: Worker, policy: Policy) -> Iterator[None]:
        """Plays episodes off the queue, yielding whenever it would have to wait."""
        for i in queue:
            policy.reset(seed + i)
            worker.send("reset", seed + i, video if i == 0 else None)
            score = 0.0
            while True:
                yield
                step = worker.receive()
                score += step.raw_reward
                if step.game_over:
                    break
                worker.send("step", policy.decide(step.frame))
            results[i] = score, bool(step.truncated and not step.terminated)

    with contextlib.ExitStack() as cleanup:
        lanes = {}
        for i in range(1 if live else config.workers_for(episodes)):
            worker = Worker(
                f"evaluation worker {i}", partial(Player, config, live), config.worker_timeout
            )
            cleanup.callback(worker.close)
            lanes[worker] = lane(worker, copy.copy(policy))
        _run(lanes, config.worker_timeout)

    returns = [results[i][0] for i in range(episodes)]
    return {
        "mean": float(np.mean(returns)),
        "std": float(np.std(returns)),
        "returns": returns,
        "capped": sum(capped for _, capped in results.values()),
        "seed": seed,
        "actions": policy.actions,
        "env": config.env,
        "conditions": config.aids,
        "gymnasium": importlib.metadata.version("gymnasium"),
    }


def in_domain(config: Any, domain: str) -> Any:
    if not hasattr(config, "domain"):
        raise UsageError(f"--domain does not apply to {config.env}")
    return dataclasses.replace(config, domain=domain, backend="subprocess")


def _run(lanes: dict[Any, Iterator[None]], timeout: float) -> None:
    ready = list(lanes)
    while True:
        for worker in ready:
            if next(lanes[worker], StopIteration) is StopIteration:
                del lanes[worker]
        if not lanes:
            return
        # If none answers, `receive` names one.
        ready = connection.wait(list(lanes), timeout) or list(lanes)


def describe(result: dict[str, Any]) -> str:
    count = len(result["returns"])
    capped = f", {result['capped']} cut off at the time limit" if result["capped"] else ""
    return (
        f"score {result['mean']:.1f} +- {result['std']:.1f} over {count} episode{'s' * (count > 1)}"
        f"{capped}, on Gymnasium {result['gymnasium']}'s {result['env']} ({result['conditions']})"
    )
