"""A run directory: who may write to it, and which checkpoints it keeps."""

import contextlib
import fcntl
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jaxppo.errors import UsageError
from jaxppo.hardware import cluster
from jaxppo.runs import checkpoint, files
from jaxppo.runs.checkpoint import Checkpoint
from jaxppo.runs.settings import Settings, read_file

LOCK = ".lock"
log = logging.getLogger("jaxppo")


class RunDirectory:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"
        self.curve = self.path / "curve.png"
        self.video = self.path / "video.mp4"
        self.checkpoints = self.path / "checkpoints"

    def settings(self) -> Settings:
        if not self.config.is_file():
            inner = [str(x.parent) for x in sorted(self.path.glob("*/config.json"))]
            hint = f"; a run in it is {inner[0]}" if inner else ""
            raise UsageError(f"{self.path} is not a run directory: it has no config.json{hint}")
        return Settings.from_flat(read_file(self.config))

    @contextlib.contextmanager
    def claim(self, resume: bool | None) -> Iterator[None]:
        """Be the only writer. The system lifts the lock however the process ends.

        `resume` is None for a command that cannot continue a run.
        """
        self._require_unused(resume)
        with files.writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / LOCK).open("a")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(f"another process is training in {self.path}") from None
            self._require_unused(resume)
            yield

    def _require_unused(self, resume: bool | None) -> None:
        if self.config.exists():
            if not resume:
                advice = "choose" if resume is None else "pass --resume or"
                raise UsageError(f"{self.path} holds a run; {advice} another --run-dir")
        elif any(x.name != LOCK and x.suffix != files.PARTIAL for x in self.path.glob("*")):
            raise UsageError(f"{self.path} is not empty and holds no run; choose another --run-dir")

    def saved(self, kind: str) -> dict[int, Path]:
        """The files of a kind, "step" or "best", by step, oldest first."""
        paths = self.checkpoints.glob(f"{kind}-{'[0-9]' * 12}.npz")
        return {int(path.stem[-12:]): path for path in sorted(paths)}

    def newest(self, kind: str, check: Callable[[Checkpoint], Any] = bool) -> Checkpoint | None:
        """The newest whole checkpoint of a kind. Damaged ones are named and passed over.

        `check` may raise a `DamagedError` too.
        """
        damaged = []
        for path in reversed(self.saved(kind).values()):
            try:
                found = checkpoint.read(path)
                check(found)
            except checkpoint.DamagedError as error:
                damaged.append(str(error))
            except FileNotFoundError:  # a live run has just replaced it
                return self.newest(kind, check)
            else:
                for message in damaged:
                    log.warning("%s; using %s", message, path.name)
                return found
        if damaged:
            raise checkpoint.DamagedError("no whole checkpoint is left: " + "; ".join(damaged))
        return None

    def save(self, kind: str, tree: Any, info: dict[str, Any]) -> None:
        """Write, and only then drop what the last two whole states have no need of."""
        checkpoint.write(self.checkpoints / f"{kind}-{info['step']:012}.npz", tree, info)
        if not cluster.is_first_process():
            return
        states, bests = self.saved("step"), self.saved("best")
        kept = list(states)[-2:]
        best_then = {max((b for b in bests if b <= step), default=-1) for step in [*kept, 10**13]}
        for step in states.keys() - kept:
            states[step].unlink()
        for step in bests.keys() - best_then:
            bests[step].unlink()

    def cut_back(self, step: int) -> None:
        """Remove what was written after `step`, which is about to be trained again."""
        later = [x for kind in ("step", "best") for at, x in self.saved(kind).items() if at > step]
        for path in [*later, *self.path.rglob(f"*{files.PARTIAL}")]:
            path.unlink()
