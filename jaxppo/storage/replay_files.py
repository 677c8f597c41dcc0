"""A state's `Ring`, such as a replay, on disk: each row is written once, in a file of new rows."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxppo.hardware.mesh import DeviceMesh
from jaxppo.large_parts import Ring
from jaxppo.storage import checkpoint
from jaxppo.storage.writer import Writer
from jaxppo.types import SHARED, PyTree

FILE_BYTES = 2**24


class Span(NamedTuple):
    """The rows from `start` up to, but not including, `stop`, by the order of their writing."""

    start: int
    stop: int


class ReplayFiles:
    """The files of one of a state's rings. Every process must call each method together."""

    def __init__(self, folder: Path, index: int, writer: Writer) -> None:
        self.folder, self.writer = folder, writer
        self.prefix = f"rows{index or ''}"
        self.rows_saved = 0

    def require_whole(self, needed: Span) -> None:
        """Raise a `DamagedError` unless these rows are all there, in whole files."""
        for _, path in self._covering(needed):
            checkpoint.whole_bytes(path)

    def load(self, needed: Span, rows: PyTree, mesh: DeviceMesh) -> PyTree:
        """Read the needed rows into a ring's arrays `rows`, whose memory is reused."""
        for span, path in self._covering(needed):
            shapes = jax.eval_shape(partial(_take, count=span.stop - span.start), rows, 0)
            rows = _put(rows, span.start, mesh.copy(checkpoint.read(path).restore(shapes), SHARED))
        self.rows_saved = needed.stop
        return rows

    def later_files(self) -> list[Path]:
        """Return the files of rows that came after the state which was last saved or restored."""
        return [path for span, path in self._files().items() if span.stop > self.rows_saved]

    def append(self, ring: Ring) -> Span:
        """Write the ring's new rows, before its state is saved. Return the rows that it needs."""
        for path in self.later_files():  # written for a state that was never saved
            self.writer.remove(path)
        written, capacity = int(ring.written), _capacity(ring)
        row_bytes = sum(x.nbytes for x in jax.tree.leaves(ring.rows)) // capacity
        count = min(max(FILE_BYTES // row_bytes, 1), capacity)
        for start in range(max(self.rows_saved, written - capacity), written, count):
            stop = min(start + count, written)
            # Always taking `count` rows, and cutting them afterwards, compiles only once.
            arrays = checkpoint.arrays_of(_take(ring.rows, start, count))
            arrays = {name: x[: stop - start] for name, x in arrays.items()}
            self.writer.write(self.folder / f"{self.prefix}-{start:012}-{stop:012}.npz", arrays, {})
        return Span(max(written - capacity, 0), written)

    def drop_old(self, ring: Ring) -> None:
        """Remove the rows that neither the state just saved nor the one before it needs."""
        for span, path in self._files().items():
            if span.stop <= self.rows_saved - _capacity(ring):
                self.writer.remove(path)
        self.rows_saved = int(ring.written)

    def _files(self) -> dict[Span, Path]:
        number = "[0-9]" * 12
        paths = sorted(self.folder.glob(f"{self.prefix}-{number}-{number}.npz"))
        return {Span(*map(int, path.stem.split("-")[1:])): path for path in paths}

    def _covering(self, needed: Span) -> Iterator[tuple[Span, Path]]:
        reached = needed.start
        for span, path in self._files().items():
            if span.start <= reached < span.stop <= needed.stop:
                yield span, path
                reached = span.stop
        if reached < needed.stop:
            raise checkpoint.DamagedError(
                f"{self.folder} lacks the replay's rows from {reached} on"
            )


def _capacity(ring: Ring) -> int:
    return len(jax.tree.leaves(ring.rows)[0])


@partial(jax.jit, static_argnames="count")
def _take(rows: PyTree, start: Array, count: int) -> PyTree:
    return jax.tree.map(lambda x: x[(start + jnp.arange(count)) % len(x)], rows)


@partial(jax.jit, donate_argnums=0)
def _put(rows: PyTree, start: Array, part: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: x.at[(start + jnp.arange(len(y))) % len(x)].set(y), rows, part)
