"""The log of a run: `metrics.jsonl`."""

import itertools
import json
import os
from pathlib import Path
from typing import Any, Protocol

from jaxppo.errors import UsageError
from jaxppo.runs import files
from jaxppo.types import Metrics

# Means over episodes, by the count that weighs them.
AVERAGED = {"episodes": ("episode_return", "episode_length"), "lives": ("life_return",)}


def read(path: Path) -> list[dict[str, Any]]:
    """The lines of a log. A last line that a kill cut short is left out."""
    text = path.read_bytes() if path.exists() else b""
    try:
        return [json.loads(line) for line in text.split(b"\n")[:-1] if line.strip()]
    except ValueError as error:
        raise UsageError(f"{path} has a line that is not JSON: {error}") from None


class Window:
    """Means over the episodes that ended since the last log point, or else the previous means."""

    def __init__(self, previous: dict[str, Any]) -> None:
        self.means = {name: previous.get(name) for names in AVERAGED.values() for name in names}
        self.counts = dict.fromkeys(AVERAGED, 0)

    def add(self, metrics: Metrics) -> None:
        for count, names in AVERAGED.items():
            self.counts[count] += metrics[count]
            for name in names if metrics[count] else ():
                mean, share = self.means[name] or 0.0, metrics[count] / self.counts[count]
                self.means[name] = mean * (1 - share) + metrics[name] * share

    def take(self) -> Metrics:
        taken, self.counts = self.means | self.counts, dict.fromkeys(AVERAGED, 0)
        return taken


class Tracker(Protocol):
    def add(self, line: dict[str, Any]) -> None: ...

    def close(self) -> None: ...


class Log:
    """Opening a log cuts it back to `step`, so that each step appears once after a resume."""

    def __init__(self, path: Path, step: int, trackers: list[Tracker]) -> None:
        self.path, self.trackers = path, trackers
        self.lines = [line for line in read(path) if line["step"] <= step]
        files.write_atomically(path, "".join(map(_encode, self.lines)).encode())
        for tracker, line in itertools.product(trackers, self.lines):
            tracker.add(line)

    def append(self, line: dict[str, Any]) -> None:
        self.lines.append(line)
        with files.writing(self.path), self.path.open("a") as file:
            file.write(_encode(line))
        for tracker in self.trackers:
            tracker.add(line)

    def sync(self) -> None:
        """Before a checkpoint, so that a power cut cannot leave the log behind it."""
        with files.writing(self.path), self.path.open("a") as file:
            os.fsync(file.fileno())

    def close(self) -> None:
        for tracker in self.trackers:
            tracker.close()


def _encode(line: dict[str, Any]) -> str:
    return json.dumps(line, allow_nan=False) + "\n"
