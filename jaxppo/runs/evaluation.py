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

from jaxppo.envs.games import records
from jaxppo.envs.worker import Worker
from jaxppo.errors import UsageError
from jaxppo.runs.player import Ending, Player
from jaxppo.runs.policy import Policy
from jaxppo.runs.video import CODECS

# A worker plays a round of episodes in step. This many keep the workers evenly busy.
LEAST_ROUNDS = 10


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
    # Not by the number of workers, which could then change a rounding error.
    lanes = min(max(episodes // LEAST_ROUNDS, 1), 1 if live else config.most_lanes)
    rounds = [range(seed, seed + episodes)[i : i + lanes] for i in range(0, episodes, lanes)]
    endings: dict[int, Ending] = {}
    queue = enumerate(rounds)

    def serve(worker: Worker, policy: Policy) -> Iterator[None]:
        for i, seeds in queue:
            endings[i] = yield from _round(worker, policy, seeds, lanes, None if i else video)

    with contextlib.ExitStack() as cleanup:
        servers = {}
        for i in range(1 if live else config.workers_for(len(rounds))):
            player = partial(Player, config, lanes, live)
            worker = Worker(f"evaluation worker {i}", player, config.worker_timeout)
            cleanup.callback(worker.close)
            servers[worker] = serve(worker, copy.copy(policy))
        policy.compile(lanes)  # while the workers start
        _run(servers, config.worker_timeout)

    returns = [score for i in range(len(rounds)) for score in endings[i].scores]
    return {
        "mean": float(np.mean(returns)),
        "std": float(np.std(returns)),
        "returns": returns,
        "capped": sum(ending.capped for ending in endings.values()),
        "seed": seed,
        "actions": policy.actions,
        "env": config.env,
        "conditions": config.aids,
        "gymnasium": importlib.metadata.version("gymnasium"),
    } | ({"no_video": endings[0].no_video} if endings[0].no_video else {})


def _round(
    worker: Worker, policy: Policy, seeds: range, lanes: int, video: Path | None
) -> Generator[None, None, Ending]:
    """An episode of each seed. It yields instead of waiting."""
    spec = policy.config.spec
    policy.start(range(seeds.start, seeds.start + lanes))
    worker.send("reset", seeds, video)
    action_type = records(spec)[0].base
    while True:
        yield
        if isinstance(answer := worker.receive(), Ending):
            return answer
        frames = np.frombuffer(answer, spec.dtype).reshape(lanes, *spec.frame_shape)
        worker.send("step", policy.decide(frames).astype(action_type).tobytes())


def in_domain(config: Any, domain: str) -> Any:
    if not hasattr(config, "domain"):
        raise UsageError(f"--domain does not apply to {config.env}")
    return dataclasses.replace(config, domain=domain, backend="subprocess")


def _run(servers: dict[Any, Iterator[None]], timeout: float) -> None:
    with selectors.PollSelector() as waiting:
        for worker in servers:
            waiting.register(worker, selectors.EVENT_READ)
        ready = list(servers)
        while True:
            for worker in ready:
                if next(servers[worker], StopIteration) is StopIteration:
                    del servers[worker]
                    waiting.unregister(worker)
            if not servers:
                return
            # If none answers, `receive` names one.
            ready = [key.fileobj for key, _ in waiting.select(timeout)] or list(servers)


def describe(result: dict[str, Any]) -> str:
    count = len(result["returns"])
    capped = f", {result['capped']} cut off at the time limit" if result["capped"] else ""
    return (
        f"score {result['mean']:.1f} +- {result['std']:.1f} over {count} episode{'s' * (count > 1)}"
        f"{capped}, on Gymnasium {result['gymnasium']}'s {result['env']} ({result['conditions']})"
    )
