"""Failures that a command reports in one line, with no traceback of its own."""

import difflib
import re
import signal
import traceback
from collections.abc import Iterable
from pathlib import Path

import gymnasium


class JaxppoError(Exception):
    """A failure whose message names its cause."""


class UsageError(JaxppoError, ValueError):
    """A setting, id, environment or file that cannot be used."""


class RunError(JaxppoError, RuntimeError):
    """A run that had to stop."""


class WorkerError(RunError):
    """An environment raised, or its worker process died or hung. The agent itself is sound."""


class UserTraceback(Exception):
    """The traceback of a fault in the user's own code, as text, so that it can cross processes.

    It is the `__cause__` of one of our errors, and a command prints it above its one line.
    """


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Return an error that offers the known name that is nearest to `name`."""
    spellings = {choice.lower(): choice for choice in known}
    wanted = name.lower()
    # People shorten a name to its initials, as in --lr.
    abbreviated = [choice for choice in spellings if _initials(choice) == wanted.lstrip("-")]
    nearest = (abbreviated or difflib.get_close_matches(wanted, spellings, n=1, cutoff=0))[0]
    return UsageError(f"unknown {kind} {name!r}; the nearest is {spellings[nearest]!r}")


def _initials(name: str) -> str:
    return "".join(word[0] for word in re.findall("[a-z0-9]+", name))


def one_line(error: BaseException) -> str:
    """Return the type and the message of any exception, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def blame(error: BaseException) -> tuple[str, UserTraceback | None]:
    """Describe an exception from an environment: one line, and its traceback if that would help.

    It helps if it passes through any code but ours, Gymnasium's and Python's own.
    """
    chain = [error, *filter(None, [error.__cause__ or error.__context__])]
    frames = [frame for link in chain for frame in traceback.extract_tb(link.__traceback__)]
    theirs = [frame for frame in frames if _is_users_code(Path(frame.filename))]
    # `gymnasium.make` appends all of the environment's arguments to the message.
    line = one_line(error).partition(" was raised from")[0]
    if not theirs:
        return line, None
    text = "".join(traceback.format_exception(error)).rstrip()
    return f"{line} ({theirs[-1].filename}, line {theirs[-1].lineno})", UserTraceback(text)


def _is_users_code(path: Path) -> bool:
    if any(path.is_relative_to(Path(file).parent) for file in (__file__, gymnasium.__file__)):
        return False
    is_standard = path.is_relative_to(Path(traceback.__file__).parent) or "<frozen" in path.name
    return "site-packages" in path.parts or not is_standard


def exit_status(error: BaseException) -> int:
    """Return 2 for bad input, 128 plus its number for a signal, and 1 for any other failure."""
    if isinstance(error, KeyboardInterrupt):
        return 128 + getattr(error, "number", signal.SIGINT)
    return 2 if isinstance(error, UsageError) else 1
