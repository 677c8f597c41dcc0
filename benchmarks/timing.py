"""Calls of one function, timed in this process."""

import statistics
import time
from collections.abc import Callable

import jax


def calls(function: Callable[[], object], seconds: float) -> list[float]:
    """Time one call after another for `seconds`, after a first call that is left out."""
    jax.block_until_ready(function())
    end, times = time.perf_counter() + seconds, []
    while (start := time.perf_counter()) < end:
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return times


def median(function: Callable[[], object], seconds: float = 0.5) -> float:
    """Measure the median seconds of a call, over calls that take `seconds` in all."""
    return statistics.median(calls(function, seconds))
