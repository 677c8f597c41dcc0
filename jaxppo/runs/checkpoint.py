"""The checkpoint file: a NumPy `.npz` with a checksum. docs/runs.md describes the format."""

import hashlib
import io
import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxppo import sharding
from jaxppo.errors import UsageError
from jaxppo.hardware import cluster
from jaxppo.runs import files

FORMAT = 1
DIGEST_LENGTH = 64


class DamagedError(UsageError):
    """The file is not as it was written."""


class Checkpoint(NamedTuple):
    path: Path
    info: dict[str, Any]
    arrays: dict[str, np.ndarray]

    def restore(self, template: Any, prefix: str = "") -> Any:
        """`template` with the saved values, which must match its names, shapes and types."""

        def saved(path: tuple[Any, ...], wanted: Any) -> Any:
            name = prefix + name_of(path)
            if _is_cache(name):
                return wanted
            if name not in self.arrays:
                raise UsageError(f"{self.path} has no {name}")
            array, (dtype, shape) = self.arrays[name], _signature(_plain(wanted))
            unused.remove(name)
            if _signature(array) != (dtype, shape):
                raise UsageError(
                    f"{self.path}: {name} is {array.dtype} {array.shape}, not {dtype} {shape}"
                )
            return (
                jax.random.wrap_key_data(jax.device_put(array))
                if sharding.is_key(wanted)
                else array
            )

        unused = {name for name in self.arrays if name.startswith(prefix)}
        restored = jax.tree.map_with_path(saved, template)
        if unused:
            raise UsageError(f"{self.path} has {min(unused)}, for which this run has no place")
        return restored


def write(path: Path, tree: Any, info: dict[str, Any]) -> None:
    """Every process must call this together. Only the first writes."""
    arrays = {name_of(where): _plain(leaf) for where, leaf in jax.tree.leaves_with_path(tree)}
    arrays = sharding.gather({name: x for name, x in arrays.items() if not _is_cache(name)})
    if not cluster.is_first_process():
        return
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr("info.json", json.dumps({"format": FORMAT} | info))
        archive.comment = bytes(DIGEST_LENGTH)
    data = buffer.getbuffer()
    data[-DIGEST_LENGTH:] = _digest(data[:-DIGEST_LENGTH])
    files.write_atomically(path, data)


def whole_bytes(path: Path) -> bytes:
    data = path.read_bytes()
    if _digest(memoryview(data)[:-DIGEST_LENGTH]) != data[-DIGEST_LENGTH:]:
        raise DamagedError(f"{path} is damaged: its checksum does not match")
    return data


def read(path: Path) -> Checkpoint:
    with np.load(io.BytesIO(whole_bytes(path)), allow_pickle=False) as archive:
        info = json.loads(archive["info.json"])
        if info["format"] > FORMAT:
            raise UsageError(f"{path} has format {info['format']}, which needs a newer jaxppo")
        arrays = {name: archive[name] for name in archive.files if name != "info.json"}
    return Checkpoint(path, info, arrays)


def _plain(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if sharding.is_key(leaf) else leaf


def _digest(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).hexdigest().encode()


def name_of(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _is_cache(name: str) -> bool:
    return "cache" in name.split("/")


def _signature(array: Any) -> tuple[np.dtype, tuple[int, ...]]:
    return np.dtype(getattr(array, "dtype", type(array))), getattr(array, "shape", ())
