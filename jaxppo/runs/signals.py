"""SIGINT and SIGTERM, held back until the run's state is whole and can be saved."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

# Launchers pass on a Ctrl-C that the process has already had from the terminal.
ECHO_SECONDS = 2.0


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number = number


class Signals:
    """While entered, a signal raises `Interrupted` at the next `allowed` block, or inside one."""

    def __enter__(self) -> "Signals":
        self.pending: int | None = None
        self.holding = True
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        self.previous = {n: signal.signal(n, self._receive) for n in numbers}
        return self

    def __exit__(self, *_: Any) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler)

    def check(self) -> None:
        if self.pending is not None:
            self.holding = True
            raise Interrupted(self.pending)

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        self.holding = False
        try:
            self.check()
            yield
        finally:
            self.holding = True

    def _receive(self, number: int, _: Any) -> None:
        if self.pending is None:
            self.since = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self.since > ECHO_SECONDS:
            raise KeyboardInterrupt  # asked twice: leave now, without saving
        self.pending = number
        if not self.holding:
            self.check()
