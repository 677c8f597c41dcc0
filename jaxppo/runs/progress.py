"""What a run shows while it trains: a bar on a terminal, and plain lines anywhere else."""

import datetime
import sys
import time
from typing import Any

from rich import progress

LINE_SECONDS = 5.0


class Progress:
    def __init__(self, total_steps: int, label: str) -> None:
        self.total, self.label, self.printed = total_steps, label, -LINE_SECONDS
        columns = progress.BarColumn(), progress.TextColumn("{task.description}", markup=False)
        self.bar = progress.Progress(*columns, refresh_per_second=4)
        self.task = self.bar.add_task("compiling", total=total_steps)
        self.live = sys.stdout is not None and sys.stdout.isatty()

    def __enter__(self) -> "Progress":
        if self.live:
            self.bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if self.live:
            self.bar.stop()

    def show(self, step: int, rate: float | None, episode_return: float | None) -> None:
        parts = [f"step {step:,}" if self.live else f"step {step:,} of {self.total:,}"]
        if rate:
            parts.append(f"{rate:,.0f} steps/s")
        if episode_return is not None:
            parts.append(f"{self.label} {episode_return:,.1f}")
        if rate:
            parts.append(f"{datetime.timedelta(seconds=round((self.total - step) / rate))} left")
        if self.live:
            self.bar.update(self.task, completed=step, description="  ".join(parts))
        elif time.monotonic() - self.printed >= LINE_SECONDS or step == self.total:
            self.printed = time.monotonic()
            print("  ".join(parts), flush=True)
