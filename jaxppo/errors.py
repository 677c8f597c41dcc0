"""Failures that a command reports in one line, with no traceback."""

import difflib
import signal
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


def exit_status(error: BaseException) -> int:
    """2 for bad input, 128 plus a signal's number, and 1 for any other failure."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + getattr(error, "number", signal.SIGINT)
    return 2 if isinstance(error, UsageError) else 1
