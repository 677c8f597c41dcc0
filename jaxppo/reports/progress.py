"""What a run shows while it trains: a bar on a terminal, and plain lines anywhere else."""

import contextlib
import datetime
import time

from rich import progress

from jaxppo.reports.console import Console
from jaxppo.reports.text import number

LINE_SECONDS = 5.0


class Progress:
    """Shows the steps, their rate, one measure of how well things go, and the time left."""

    def __init__(self, console: Console, total_steps: int, measure: str) -> None:
        self.console, self.total, self.measure = console, total_steps, measure
        self.has_bar, self.printed_at = console.is_terminal, -LINE_SECONDS
        columns = progress.BarColumn(), progress.TextColumn("{task.description}", markup=False)
        self.bar = progress.Progress(*columns, refresh_per_second=4)
        self.task = self.bar.add_task("compiling", total=total_steps)

    def __enter__(self) -> "Progress":
        if self.has_bar:
            self.bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.has_bar:
            with contextlib.suppress(OSError):  # the terminal may have hung up
                self.bar.stop()

    def show(self, step: int, steps_per_second: float | None, value: float | None) -> None:
        """Update the bar, or print a line if the last was some seconds ago."""
        parts = [f"step {step:,}" if self.has_bar else f"step {step:,} of {self.total:,}"]
        if steps_per_second:
            parts.append(f"{steps_per_second:,.0f} steps/s")
        if value is not None:
            parts.append(f"{self.measure} {number(value)}")
        if steps_per_second:
            left = datetime.timedelta(seconds=round((self.total - step) / steps_per_second))
            parts.append(f"{left} left")
        if self.has_bar:
            self.bar.update(self.task, completed=step, description="  ".join(parts))
        elif time.monotonic() - self.printed_at >= LINE_SECONDS or step == self.total:
            self.printed_at = time.monotonic()
            self.console.say("  ".join(parts))
