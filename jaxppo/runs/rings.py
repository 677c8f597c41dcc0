"""A state's `Ring`, such as a replay, on disk: each row is written once, in a file of new rows."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxppo import sharding
from jaxppo.hardware import cluster
from jaxppo.runs import checkpoint
from jaxppo.types import SHARED, Ring, is_ring

FILE_BYTES = 2**24


def find(state: Any) -> Ring | None:
    return next(filter(is_ring, jax.tree.leaves(state, is_ring)), None)


def with_rows(state: Any, rows: Any) -> Any:
    return jax.tree.map(
        lambda x: Ring(rows, x.written) if is_ring(x) else x, state, is_leaf=is_ring
    )


class RingFiles:
    """Every process must call each method together."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.saved = folder, 0

    def _files(self) -> dict[tuple[int, int], Path]:
        """By the number of the first row, and of the row after the last."""
        paths = sorted(self.folder.glob(f"rows{('-' + '[0-9]' * 12) * 2}.npz"))
        return {(int(x.stem[-25:-13]), int(x.stem[-12:])): x for x in paths}

    def _covering(self, have: int, written: int) -> Iterator[tuple[int, int, Path]]:
        for (start, stop), path in self._files().items():
            if start <= have < stop <= written:
                yield start, stop, path
                have = stop
        if have < written:
            raise checkpoint.DamagedError(f"{self.folder} lacks the replay's rows from {have} on")

    def require_whole(self, saved: checkpoint.Checkpoint) -> None:
        """A state is only as whole as the rows that it counts on."""
        for _, _, path in self._covering(*saved.info.get("rows", (0, 0))):
            checkpoint.whole_bytes(path)

    def load(self, saved: checkpoint.Checkpoint, rows: Any, shards: sharding.Shards) -> Any:
        """`rows`, which are used up, as they were in a state."""
        oldest, self.saved = saved.info["rows"]
        for start, stop, path in self._covering(oldest, self.saved):
            shapes = jax.eval_shape(partial(_take, count=stop - start), rows, 0)
            rows = _put(rows, start, shards.copy(checkpoint.read(path).restore(shapes), SHARED))
        return rows

    def cut_back(self) -> None:
        for (_, stop), path in self._files().items():
            if stop > self.saved and cluster.is_first_process():
                path.unlink()

    def append(self, ring: Ring) -> tuple[int, int]:
        """Before a state is saved. Returns the span of rows that it counts on."""
        written, size = int(ring.written), _size(ring.rows)
        row_bytes = sum(x.nbytes for x in jax.tree.leaves(ring.rows)) // size
        count = min(max(FILE_BYTES // row_bytes, 1), size)
        for start in range(max(self.saved, written - size), written, count):
            stop = min(start + count, written)
            part = sharding.gather(_take(ring.rows, start, count))
            part = jax.tree.map(lambda x, n=stop - start: x[:n], part)
            checkpoint.write(self.folder / f"rows-{start:012}-{stop:012}.npz", part, {})
        return max(written - size, 0), written

    def drop_old(self, ring: Ring) -> None:
        """After it is. The state before it is kept too, and so are its rows."""
        for (_, stop), path in self._files().items():
            if stop <= self.saved - _size(ring.rows) and cluster.is_first_process():
                path.unlink()
        self.saved = int(ring.written)


def _size(rows: Any) -> int:
    return len(jax.tree.leaves(rows)[0])


@partial(jax.jit, static_argnames="count")
def _take(rows: Any, start: Array, count: int) -> Any:
    return jax.tree.map(lambda x: x[(start + jnp.arange(count)) % len(x)], rows)


@partial(jax.jit, donate_argnums=0)
def _put(rows: Any, start: Array, part: Any) -> Any:
    return jax.tree.map(lambda x, y: x.at[(start + jnp.arange(len(y))) % len(x)].set(y), rows, part)
