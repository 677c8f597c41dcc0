"""How long a run has taken, over all the processes that have worked on it in turn."""

import time

from jaxppo.fields import Values


class Clock:
    """Counts the run's seconds, and its rate of steps without compiling, evaluating or saving."""

    def __init__(self, began: float, saved: Values) -> None:
        """`began` is by `time.monotonic`, and `saved` is the `info` of the checkpoint resumed."""
        self._began = began - saved.get("seconds", 0.0)
        self._timed_steps = saved.get("timed_steps", 0)
        self._timed_seconds = saved.get("timed_seconds", 0.0)

    @property
    def seconds(self) -> float:
        """The time that the run has taken so far."""
        return time.monotonic() - self._began

    @property
    def steps_per_second(self) -> float | None:
        """The rate of the iterations that have been timed, if any have."""
        return self._timed_steps / self._timed_seconds if self._timed_steps else None

    def count(self, steps: int, seconds: float) -> None:
        """Add an iteration to the rate."""
        self._timed_steps += steps
        self._timed_seconds += seconds

    def to_save(self) -> Values:
        """Return what a checkpoint's `info` must hold for the clock to go on."""
        timed = {"timed_steps": self._timed_steps, "timed_seconds": self._timed_seconds}
        return {"seconds": self.seconds} | timed
