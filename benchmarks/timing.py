"""Calls of one function, timed in this process."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax


def calls(function: Callable[[], Any], seconds: float) -> list[float]:
    """The seconds of each call, until they add up to `seconds`. A first call is left out."""
    jax.block_until_ready(function())
    end, times = time.perf_counter() + seconds, []
    while (start := time.perf_counter()) < end:
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return times


def median(function: Callable[[], Any], seconds: float = 0.5) -> float:
    return statistics.median(calls(function, seconds))
