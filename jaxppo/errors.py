"""Failures that a command reports in one line, with no traceback."""

import difflib
from collections.abc import Iterable


class JaxppoError(Exception):
    """The message names the cause."""


class UsageError(JaxppoError, ValueError):
    """A setting, id or file that cannot be used."""


class RunError(JaxppoError, RuntimeError):
    """A run that had to stop."""


class WorkerError(RunError):
    """A worker process died, raised or hung. The agent itself is sound."""


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """An error that offers the known name nearest to `name`."""
    spellings = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0)[0]
    return UsageError(f"unknown {kind} {name!r}; the nearest is {spellings[nearest]!r}")
