"""An object in a process of its own, and the program that such a process runs.

The process is a fresh interpreter. It inherits no JAX state, and does not import the user's main
module, so scripts need no `if __name__ == "__main__"`.
"""

import contextlib
import os
import pickle
import selectors
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle

from jaxppo.errors import WorkerError

STARTUP_SECONDS = 60.0
_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OPENCV_FOR_THREADS_NUM": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}


class Worker:
    """`send` starts a method call on the remote object, and `receive` waits for its result."""

    def __init__(self, name: str, factory: Callable[[], Any], timeout: float) -> None:
        self.name, self.timeout, self._allowance = name, timeout, STARTUP_SECONDS
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=sys.__stderr__,
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )
        # `Connection.poll` makes a new one each time.
        self._inbox = selectors.PollSelector()
        self._inbox.register(self.connection, selectors.EVENT_READ)
        self.close = weakref.finalize(self, _stop, self.process, self.connection)
        self.connection.send_bytes(cloudpickle.dumps(factory))

    def fileno(self) -> int:
        return self.connection.fileno()

    def send(self, method: str, *args: Any) -> None:
        try:
            self.connection.send_bytes(pickle.dumps((method, args)))
        except OSError:
            self.receive()  # says why
            raise self._death() from None

    def receive(self) -> Any:
        wait, self._allowance = self.timeout + self._allowance, 0.0
        if not self._inbox.select(wait):
            self.process.kill()
            raise self._error(f"hung: no answer in {wait:g} s (--worker-timeout)")
        try:
            succeeded, result = self.connection.recv()
        except (EOFError, OSError):
            raise self._death() from None
        if not succeeded:
            raise self._error(f"raised {result}")
        return result

    def _death(self) -> WorkerError:
        code = self.process.wait()
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        return self._error(how)

    def _error(self, what: str) -> WorkerError:
        return WorkerError(f"{self.name} (pid {self.process.pid}) {what}")


def _stop(process: subprocess.Popen, connection: Connection) -> None:
    connection.close()
    process.kill()
    process.wait()


def _serve(connection: Connection) -> None:
    """Runs until the parent closes the connection or dies."""
    # A batch system signals every process of a job, and the parent needs us while it saves.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # Or the first worker to wake takes the parent's core, before the others have their messages.
    with contextlib.suppress(AttributeError, OSError):  # Linux only
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        target = connection.recv()()
        while True:
            method, args = connection.recv()
            connection.send_bytes(pickle.dumps((True, getattr(target, method)(*args))))
    except Exception as error:
        with contextlib.suppress(OSError):
            connection.send((False, f"{type(error).__name__}: {' '.join(str(error).split())}"))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
