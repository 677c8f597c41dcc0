"""A digest of the code that a run was given in Python, so that `plot` pools only equal experiments.

It covers functions with the values that they close over or name, and objects with their attributes.
Code that is merely different may mean the same, and then its runs are kept apart.
"""

import functools
import hashlib
import types
from collections.abc import Iterator, Mapping

import jax
import numpy as np

# Beyond this depth an object is most likely a library's own, and only its type is taken.
MOST_DEPTH = 12


def fingerprint(*parts: object) -> str:
    """Return a short digest, which is the same for the same code and values in any process."""
    digest = hashlib.sha256()
    for text in _describe(parts, 0, set()):
        digest.update(text.encode(errors="replace") + b"\0")
    return digest.hexdigest()[:12]


def _describe(thing: object, depth: int, on_the_way: set[int]) -> Iterator[str]:
    yield type(thing).__qualname__
    if isinstance(thing, str | bytes | int | float | np.generic | np.dtype | None):
        yield repr(thing)
    elif isinstance(thing, np.ndarray | jax.Array):
        is_key = jax.dtypes.issubdtype(thing.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(thing) if is_key else thing)
        yield f"{array.shape} {hashlib.sha256(array.tobytes()).hexdigest()}"
    elif depth < MOST_DEPTH and id(thing) not in on_the_way:
        for part in _parts_of(thing):
            yield from _describe(part, depth + 1, on_the_way | {id(thing)})


def _parts_of(thing: object) -> list[object]:
    if isinstance(thing, Mapping):
        return [part for item in thing.items() for part in item]
    if isinstance(thing, list | tuple):
        return list(thing)
    if isinstance(thing, set | frozenset):
        return [*sorted(map(repr, thing))]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, types.CodeType):
        return [thing.co_code, thing.co_names, thing.co_consts]
    if isinstance(thing, types.FunctionType):
        return _parts_of_function(thing)
    if isinstance(thing, types.ModuleType):
        return [thing.__name__]
    if isinstance(thing, type):
        methods = [x for x in vars(thing).values() if isinstance(x, types.FunctionType)]
        return [thing.__qualname__, *(_unwrapped(method).__code__ for method in methods)]
    if (wrapped := getattr(thing, "__wrapped__", None)) is not None:  # as by `jax.jit`
        return [wrapped]
    attributes = getattr(thing, "__dict__", {})
    return [type(thing), {name: x for name, x in attributes.items() if not name.startswith("_")}]


def _parts_of_function(function: types.FunctionType) -> list[object]:
    code = function.__code__
    closed_over = [cell.cell_contents for cell in function.__closure__ or () if _is_set(cell)]
    # A library's functions are told by their names. Only the user's own globals are followed.
    is_users = "site-packages" not in code.co_filename and "jaxppo." not in str(function.__module__)
    named = [function.__globals__.get(name) for name in code.co_names] if is_users else []
    return [code, function.__defaults__, function.__kwdefaults__, *closed_over, *named]


def _unwrapped(function: types.FunctionType) -> types.FunctionType:
    while isinstance(inner := getattr(function, "__wrapped__", None), types.FunctionType):
        function = inner
    return function


def _is_set(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True
