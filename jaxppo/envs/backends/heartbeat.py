"""How a busy worker shows that it is not hung: it sends an empty message now and then."""

import time
from multiprocessing.connection import Connection

# A message is sent only after this long, so quick environments send none.
INTERVAL = 0.05


class Heartbeat:
    """Outside a worker process there is no connection, and beating does nothing."""

    connection: Connection | None = None
    last = 0.0

    def start(self, connection: Connection) -> None:
        """Count from now, as a worker takes up a request."""
        self.connection, self.last = connection, time.monotonic()

    def beat(self) -> None:
        """Note that one environment has finished its step or its reset."""
        if self.connection is not None and time.monotonic() - self.last > INTERVAL:
            self.connection.send_bytes(b"")
            self.last = time.monotonic()


HEARTBEAT = Heartbeat()
