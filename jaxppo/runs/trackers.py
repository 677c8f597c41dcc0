"""Where a run's log lines go besides `metrics.jsonl`: TensorBoard, and Weights & Biases."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxppo.errors import RunError, UsageError
from jaxppo.runs import files
from jaxppo.runs.directory import RunDirectory
from jaxppo.runs.metrics import Tracker
from jaxppo.runs.settings import Settings

EVENTS = "events"


def require(settings: Settings) -> None:
    if settings.run.wandb and importlib.util.find_spec("wandb") is None:
        raise UsageError('--wandb needs its extra: pip install ".[wandb]"')


def start(settings: Settings, directory: RunDirectory, origin: float) -> list[Tracker]:
    """`origin` is the clock time from which the lines' `seconds` count."""
    trackers: list[Tracker] = [_TensorBoard(directory.path, origin)]
    return [*trackers, _Wandb(settings, directory.path)] if settings.run.wandb else trackers


@contextlib.contextmanager
def _hidden(module: str) -> Iterator[None]:
    """Importing it fails, unless it is loaded already."""
    loaded = sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if loaded is None:
            del sys.modules[module]


class _TensorBoard:
    def __init__(self, folder: Path, origin: float) -> None:
        with _hidden("torch"):  # it would import that for one annotation, which takes a second
            from tensorboardX.event_file_writer import EventsWriter

        self.path, self.origin = folder / EVENTS, origin
        with files.writing(self.path):
            for old in folder.glob(f"{EVENTS}.out.tfevents.*"):
                old.unlink()
            # tensorboardX reads a relative name like "s3:x" as an address.
            self.events = EventsWriter(str(self.path.resolve()))

    def add(self, line: dict[str, Any]) -> None:
        from tensorboardX.proto.event_pb2 import Event

        event = Event(wall_time=self.origin + line["seconds"], step=line["step"])
        for name, value in line.items():
            if name != "step" and value is not None:
                event.summary.value.add(tag=name, simple_value=value)
        with files.writing(self.path):
            self.events.write_event(event)
            self.events.flush()

    def close(self) -> None:
        with files.writing(self.path):
            self.events.close()


class _Wandb:
    """Its history cannot be cut back, so a resumed run is a new one there, with the whole log."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        import wandb

        try:
            self.run = wandb.init(
                project=settings.run.wandb_project_name,
                group=f"{settings.env.env}-{settings.run.preset}",
                name=folder.resolve().name,
                dir=folder,
                config=settings.flat(),
                reinit="create_new",
                settings=wandb.Settings(console="off"),
            )
        except wandb.Error as error:
            raise RunError(f"--wandb: {' '.join(str(error).split())}") from None

    def add(self, line: dict[str, Any]) -> None:
        self.run.log({name: x for name, x in line.items() if x is not None}, step=line["step"])

    def close(self) -> None:
        self.run.finish()
