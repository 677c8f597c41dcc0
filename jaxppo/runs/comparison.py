"""Runs side by side: grouped by their settings, with means and confidence intervals over seeds."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxppo import fields
from jaxppo.errors import UsageError
from jaxppo.runs import metrics
from jaxppo.runs.directory import RunDirectory
from jaxppo.runs.settings import CHANGEABLE, Settings

# The share of a run, at its end, whose returns stand for it when it was not evaluated.
LAST_PART = 0.1


class Run(NamedTuple):
    settings: Settings
    lines: list[dict[str, Any]]  # those of its log that have a return
    summary: dict[str, Any]


def groups(paths: Sequence[Path]) -> dict[str, list[Run]]:
    """Runs that differ only in their seeds, by a name that says what sets them apart."""
    found: dict[str, list[Run]] = {}
    for folder in dict.fromkeys(x.resolve() for path in paths for x in _folders(path.expanduser())):
        run = _read(RunDirectory(folder))
        recipe = {k: x for k, x in run.settings.flat().items() if k not in {*CHANGEABLE, "seed"}}
        found.setdefault(json.dumps(recipe), []).append(run)
    recipes = [json.loads(key) for key in found]
    return {_name(x, recipes): runs for x, runs in zip(recipes, found.values(), strict=True)}


def _folders(path: Path) -> list[Path]:
    if RunDirectory(path).config.is_file():
        return [path]
    inner = sorted(x.parent for x in path.glob("**/metrics.jsonl"))
    if not inner:
        raise UsageError(f"{path} is not a run directory, and holds none")
    return inner


def _read(run: RunDirectory) -> Run:
    lines = [x for x in metrics.read(run.metrics) if x["episode_return"] is not None]
    summary = json.loads(run.summary.read_bytes()) if run.summary.exists() else {}
    return Run(run.settings(), lines, summary)


def _name(recipe: dict[str, Any], recipes: list[dict[str, Any]]) -> str:
    kin = [x for x in recipes if (x["env"], x["preset"]) == (recipe["env"], recipe["preset"])]
    own = [f"{fields.flag(k)} {x}" for k, x in recipe.items() if any(y.get(k) != x for y in kin)]
    return " ".join([recipe["env"], recipe["preset"], *own])


def half_interval(values: Sequence[float]) -> float:
    """Half the width of the mean's 95% confidence interval, by Student's t."""
    from scipy import special

    count = len(values)
    return special.stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / count**0.5


def table(grouped: dict[str, list[Run]]) -> str:
    rows: list[tuple[str, ...]]
    rows = [("runs", "seeds", "steps", "seconds", "mean", "95% interval", "of")]
    rows += [(name, *_cells(runs)) for name, runs in grouped.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _cells(runs: list[Run]) -> tuple[str, ...]:
    ends = [run.summary or (run.lines or [{}])[-1] for run in runs]
    steps = min(end.get("steps", end.get("step", 0)) for end in ends)
    seconds = np.mean([end.get("seconds", 0) for end in ends])
    cells = str(len(runs)), f"{steps:,}", f"{seconds:,.0f}"
    if all(run.summary.get("evaluation") for run in runs):
        finals, kind = [run.summary["evaluation"]["mean"] for run in runs], "the final evaluation"
    elif all(run.lines for run in runs):
        finals = [_late_return(run.lines) for run in runs]
        kind = f"the late {runs[0].settings.env.return_label} while exploring"
    else:
        return *cells, "-", "-", "no episode is logged yet"
    mean, bounds = np.mean(finals), "-"
    if len(runs) > 1:
        half = half_interval(finals)
        bounds = f"{mean - half:,.1f} to {mean + half:,.1f}"
    return *cells, f"{mean:,.1f}", bounds, kind


def _late_return(lines: list[dict[str, Any]]) -> float:
    late = [x for x in lines if x["step"] >= (1 - LAST_PART) * lines[-1]["step"]]
    return float(np.mean([x["episode_return"] for x in late]))
