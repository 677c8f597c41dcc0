"""Where a run's messages go. A failure to print never stops a run."""

import contextlib
import os
import sys


class Console:
    """Prints to standard output."""

    @property
    def is_terminal(self) -> bool:
        """Whether a progress bar can be drawn there."""
        return sys.stdout is not None and sys.stdout.isatty()

    def say(self, line: str) -> None:
        """Print a line at once. If nobody reads any more, as after Ctrl-C on a pipe, go on."""
        try:
            print(line, flush=True)
        except OSError:
            # Python would try the unwritten text again as it exits, and then report a failure.
            with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), sys.stdout.fileno())


class SilentConsole(Console):
    """Prints nothing: for `quiet=True`, and for all processes of a run but the first."""

    @property
    def is_terminal(self) -> bool:
        """Whether a progress bar can be drawn, which it never can."""
        return False

    def say(self, line: str) -> None:
        """Drop the line."""
