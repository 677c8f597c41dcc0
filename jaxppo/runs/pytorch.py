"""Weights from PyTorch's files, as the arrays of our networks. Only tensors are ever loaded."""

import importlib.util
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxppo.errors import UsageError

Arrays = dict[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]

ENCODER = {f"convs/conv_{i}": f"main.{2 * i}" for i in range(4)} | {"latent": "linear_mu"}
UNUSED_HEADS = "linear_logsigma", "linear_classcode"


class Layout(NamedTuple):
    # For each file, each of our layers and its name there. Two names are two halves of a head.
    files: list[dict[str, str]]
    unused: tuple[str, ...] = ()


def read(
    paths: Sequence[Path], layout: Layout, shapes: Shapes, features: tuple[int, ...]
) -> Arrays:
    """An array for each of `shapes`, which are named "layer/parameter".

    The files may come in any order, and spare ones are passed over. `features` is the shape
    (C, H, W) of what the convolutions give.
    """
    if len(paths) < len(layout.files):
        raise UsageError(f"these models come in {len(layout.files)} files, not {len(paths)}")
    for name in (name for name in shapes if not any(_layer(name) in x for x in layout.files)):
        raise UsageError(f"with these settings the network has {name}, which no such file holds")
    loaded = {path: _load(path) for path in paths}

    def faults(order: Sequence[Path]) -> list[str]:
        return [
            f"{path}: {fault}"
            for path, names in zip(order, layout.files, strict=True)
            for fault in _faults(loaded[path], names, shapes, layout.unused)
        ]

    order = min(itertools.permutations(paths, len(layout.files)), key=lambda x: len(faults(x)))
    for fault in faults(order):
        raise UsageError(fault)
    return {
        name: _ours(name, [loaded[path][x] for x in _sources(name, names)], shapes, features)
        for path, names in zip(order, layout.files, strict=True)
        for name in shapes
        if _layer(name) in names
    }


def _layer(name: str) -> str:
    return name.rpartition("/")[0]


def _sources(name: str, names: dict[str, str]) -> list[str]:
    kind = "bias" if name.endswith("bias") else "weight"
    return [f"{layer}.{kind}" for layer in names.get(_layer(name), "").split()]


def _faults(
    tensors: Arrays, names: dict[str, str], shapes: Shapes, unused: tuple[str, ...]
) -> Iterator[str]:
    spare = {x for x in tensors if x.endswith(".weight") and x.split(".")[-2] not in unused}
    for name, (*rest, outputs) in shapes.items():
        for source in (sources := _sources(name, names)):
            wanted = outputs // len(sources), *rest[-1:], *rest[:-1]
            spare.discard(source)
            if source not in tensors:
                yield f"there is no {source}, which should have shape {wanted}"
            elif tensors[source].shape != wanted:
                yield f"{source} has shape {tensors[source].shape}, but should have {wanted}"
            elif not np.isfinite(tensors[source]).all():
                yield f"{source} is not finite"
    for source in sorted(spare):
        yield f"{source} has shape {tensors[source].shape}, but the network has no such layer"


def _ours(name: str, parts: list[np.ndarray], shapes: Shapes, features: tuple[int, ...]) -> Any:
    tensor = np.concatenate(parts)
    if tensor.ndim == 4:
        return tensor.transpose(2, 3, 1, 0)
    *scope, layer, _ = name.split("/")
    follows_convs = "/".join([*scope, "convs/conv_0/kernel"]) in shapes
    if tensor.ndim == 2 and follows_convs and layer in ("dense_0", "latent"):
        # PyTorch flattens in C, H, W order, and we in H, W, C.
        tensor = tensor.reshape(-1, *features).transpose(0, 2, 3, 1).reshape(tensor.shape)
    return tensor.T


def _load(path: Path) -> Arrays:
    if importlib.util.find_spec("torch") is None:
        raise UsageError(f'reading {path} needs PyTorch: pip install ".[torch]"')
    import torch

    # Scripts save a best score or a step count beside the weights, often as a NumPy number.
    scalar = np.float64(0).__reduce__()[0]
    numbers: list[Any] = [scalar, (scalar, "numpy.core.multiarray.scalar"), np.dtype]
    numbers += [type(np.dtype(code)) for code in "fdil"]
    with path.open("rb") as file, torch.serialization.safe_globals(numbers):
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except Exception:
            raise UsageError(
                f"{path} is not a file of PyTorch weights. If it holds a whole model, which would "
                "run its code, save model.state_dict() instead"
            ) from None

    def tensors(part: Any, prefix: str) -> Iterator[tuple[str, np.ndarray]]:
        if isinstance(part, torch.Tensor):
            yield prefix[:-1], part.detach().float().numpy()
        elif isinstance(part, Mapping):
            for key, inner in part.items():
                yield from tensors(inner, f"{prefix}{key}.")

    return dict(tensors(saved, ""))
