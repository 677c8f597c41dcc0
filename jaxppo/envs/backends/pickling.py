"""Pickling the user's code for a worker, with the file names that its tracebacks need."""

import io
import marshal
import types

import cloudpickle


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: object) -> object:
        # cloudpickle drops a code object's file name. A worker is the same Python as this.
        if isinstance(thing, types.CodeType):
            return marshal.loads, (marshal.dumps(thing),)
        return super().reducer_override(thing)


def for_worker(thing: object) -> bytes:
    """Pickle an object, with any functions and classes in it that a worker could not import."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(thing)
    return buffer.getvalue()
