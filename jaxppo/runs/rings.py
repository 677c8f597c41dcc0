"""A state's `Ring`, such as a replay, on disk: each row is written once, in a file of new rows."""

from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxppo import cluster, sharding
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

    def load(self, ring: Ring, shards: sharding.Shards) -> Any:
        """The rows of `ring`, which is used up, as they were when `ring.written` were saved."""
        rows, self.saved = ring.rows, int(ring.written)
        have = max(self.saved - _size(rows), 0)
        for (start, stop), path in self._files().items():
            if start <= have < stop <= self.saved:
                shapes = jax.eval_shape(partial(_take, count=stop - start), rows, 0)
                part = checkpoint.read(path).restore(shapes)
                rows, have = _put(rows, start, shards.copy(part, SHARED)), stop
        if have < self.saved:
            raise checkpoint.DamagedError(f"{self.folder} lacks the replay's rows from {have} on")
        return rows

    def cut_back(self) -> None:
        for (_, stop), path in self._files().items():
            if stop > self.saved and cluster.leads():
                path.unlink()

    def append(self, ring: Ring) -> None:
        """Before the state that counts on these rows is saved."""
        written, size = int(ring.written), _size(ring.rows)
        row_bytes = sum(x.nbytes for x in jax.tree.leaves(ring.rows)) // size
        count = min(max(FILE_BYTES // row_bytes, 1), size)
        for start in range(max(self.saved, written - size), written, count):
            stop = min(start + count, written)
            part = sharding.gather(_take(ring.rows, start, count))
            part = jax.tree.map(lambda x, n=stop - start: x[:n], part)
            checkpoint.write(self.folder / f"rows-{start:012}-{stop:012}.npz", part, {})

    def drop_old(self, ring: Ring) -> None:
        """After it is. The state before it is kept too, and so are its rows."""
        for (_, stop), path in self._files().items():
            if stop <= self.saved - _size(ring.rows) and cluster.leads():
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
