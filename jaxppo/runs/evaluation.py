"""Scores: whole episodes of Gymnasium's environment, with its raw reward."""

import contextlib
import copy
import dataclasses
import importlib.metadata
import selectors
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from jaxppo.envs.worker import Worker
from jaxppo.errors import UsageError
from jaxppo.runs.player import Player
from jaxppo.runs.policy import Policy
from jaxppo.runs.video import CODECS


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
    results: dict[int, tuple[float, bool, str]] = {}
    queue = iter(range(episodes))

    def lane(worker: Worker, policy: Policy) -> Iterator[None]:
        for i in queue:
            results[i] = yield from _episode(worker, policy, seed + i, video if i == 0 else None)

    with contextlib.ExitStack() as cleanup:
        lanes = {}
        for i in range(1 if live else config.workers_for(episodes)):
            worker = Worker(
                f"evaluation worker {i}", partial(Player, config, live), config.worker_timeout
            )
            cleanup.callback(worker.close)
            lanes[worker] = lane(worker, copy.copy(policy))
        policy.compile()  # while the workers start
        _run(lanes, config.worker_timeout)

    returns = [results[i][0] for i in range(episodes)]
    return {
        "mean": float(np.mean(returns)),
        "std": float(np.std(returns)),
        "returns": returns,
        "capped": sum(capped for _, capped, _ in results.values()),
        "seed": seed,
        "actions": policy.actions,
        "env": config.env,
        "conditions": config.aids,
        "gymnasium": importlib.metadata.version("gymnasium"),
    } | ({"no_video": results[0][2]} if results[0][2] else {})


def _episode(
    worker: Worker, policy: Policy, seed: int, video: Path | None
) -> Generator[None, None, tuple[float, bool, str]]:
    """Yields instead of waiting. Returns the score, whether time ran out, and why no video."""
    policy.reset(seed)
    worker.send("reset", seed, video)
    score = 0.0
    while True:
        yield
        frame, reward, over, capped = worker.receive()
        score += reward
        if over:
            break
        worker.send("step", policy.decide(frame).tolist())
    if video is None:
        return score, capped, ""
    worker.send("finish_film")
    return score, capped, worker.receive()


def in_domain(config: Any, domain: str) -> Any:
    if not hasattr(config, "domain"):
        raise UsageError(f"--domain does not apply to {config.env}")
    return dataclasses.replace(config, domain=domain, backend="subprocess")


def _run(lanes: dict[Any, Iterator[None]], timeout: float) -> None:
    with selectors.PollSelector() as waiting:
        for worker in lanes:
            waiting.register(worker, selectors.EVENT_READ)
        ready = list(lanes)
        while True:
            for worker in ready:
                if next(lanes[worker], StopIteration) is StopIteration:
                    del lanes[worker]
                    waiting.unregister(worker)
            if not lanes:
                return
            # If none answers, `receive` names one.
            ready = [key.fileobj for key, _ in waiting.select(timeout)] or list(lanes)


def describe(result: dict[str, Any]) -> str:
    count = len(result["returns"])
    capped = f", {result['capped']} cut off at the time limit" if result["capped"] else ""
    return (
        f"score {result['mean']:.1f} +- {result['std']:.1f} over {count} episode{'s' * (count > 1)}"
        f"{capped}, on Gymnasium {result['gymnasium']}'s {result['env']} ({result['conditions']})"
    )
