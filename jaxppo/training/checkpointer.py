"""Saving a run's whole state, and restoring the latest. All processes do each together."""

import time

from jaxppo import large_parts
from jaxppo.errors import UsageError
from jaxppo.fields import Values
from jaxppo.hardware.mesh import DeviceMesh
from jaxppo.large_parts import Ring
from jaxppo.settings.migrations import rows_needed
from jaxppo.settings.stored import up_to_date
from jaxppo.settings.whole import Settings
from jaxppo.state import RunState
from jaxppo.storage import checkpoint, files
from jaxppo.storage.checkpoint import Checkpoint
from jaxppo.storage.directory import RunDirectory
from jaxppo.storage.records import read_log
from jaxppo.storage.replay_files import ReplayFiles, Span
from jaxppo.storage.writer import Writer

# The newest state might be damaged, so the one before it is kept too.
STATES_KEPT = 2


class Checkpointer:
    """Keeps the last two states of a run, and the rows of its replay that they need."""

    def __init__(self, settings: Settings, directory: RunDirectory, writer: Writer) -> None:
        self.settings, self.directory, self.writer = settings, directory, writer
        self.saved_step, self._saved_at = 0, time.monotonic()
        self._replays: dict[int, ReplayFiles] = {}

    @property
    def is_due(self) -> bool:
        """Whether `checkpoint_seconds` have passed since the last checkpoint."""
        return time.monotonic() - self._saved_at >= self.settings.run.checkpoint_seconds

    def latest(self) -> Checkpoint | None:
        """Read the newest whole state, or return None if the run has yet to train.

        Raises:
            UsageError: if it has trained but has no state, so that a new start would overwrite it.
        """
        directory = self.directory
        saved = directory.latest(check=self._require_replays)
        if saved is not None:
            self.saved_step = saved.info["step"]
            return up_to_date(saved, self.settings)
        if (
            directory.saved("best")
            or directory.summary.exists()
            or read_log(directory.metrics).lines
        ):
            raise UsageError(
                f"cannot resume {directory.path}: it has results, but no checkpoints/step-*.npz to "
                "go on from; choose another --run-dir"
            )
        return None

    def restore(self, saved: Checkpoint, fresh: RunState, mesh: DeviceMesh) -> RunState:
        """Return the saved state, which takes over the large parts of a `fresh` one."""
        small, contents = large_parts.split(fresh)
        state = large_parts.join(saved.restore(small), contents)
        spans = [Span(*span) for span in rows_needed(saved.info)]
        rings = [
            Ring(self._replay(i).load(span, ring.rows, mesh), ring.written)
            for i, (ring, span) in enumerate(zip(large_parts.rings(state), spans, strict=True))
        ]
        return large_parts.with_rings(state, rings)

    def save(self, state: RunState, step: int, info: Values) -> None:
        """Write a state, and only then remove what it has made needless."""
        directory, rings = self.directory, large_parts.rings(state)
        # Resuming passed over any later checkpoint as damaged. Keep it, as it may yet be mended.
        if damaged := [x for at, x in directory.saved("step").items() if at > self.saved_step]:
            rows = [path for i in range(len(rings)) for path in self._replay(i).later_files()]
            for path in damaged + rows:
                self.writer.set_aside(path)
        for path in directory.checkpoints.glob(f"*{files.PARTIAL}"):
            self.writer.remove(path)

        spans = [self._replay(i).append(ring) for i, ring in enumerate(rings)]
        arrays = checkpoint.arrays_of(large_parts.split(state)[0])
        info = info | {"step": step, "rows": spans, "settings": self.settings.stored()}
        self.writer.write(directory.checkpoint_path("step", step), arrays, info)
        self.saved_step, self._saved_at = step, time.monotonic()

        for path in list(directory.saved("step").values())[:-STATES_KEPT]:
            self.writer.remove(path)
        for i, ring in enumerate(rings):
            self._replay(i).drop_old(ring)

    def _replay(self, index: int) -> ReplayFiles:
        new = ReplayFiles(self.directory.checkpoints, index, self.writer)
        return self._replays.setdefault(index, new)

    def _require_replays(self, saved: Checkpoint) -> None:
        """A state is only as whole as the rows that it counts on."""
        for i, span in enumerate(rows_needed(saved.info)):
            self._replay(i).require_whole(Span(*span))
