"""Runs side by side: the seeds of each experiment, with their mean and its confidence interval."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxppo import fields
from jaxppo.envs.general.factory import FROM_PYTHON
from jaxppo.errors import UsageError
from jaxppo.fields import Values
from jaxppo.reports.text import number
from jaxppo.settings.stored import read_settings
from jaxppo.settings.whole import DECLARED, Settings
from jaxppo.storage.directory import RunDirectory
from jaxppo.storage.records import read_log, read_summary

# The share of a run, at its end, whose returns stand for it when it was not evaluated.
LAST_PART = 0.1


class LoggedRun(NamedTuple):
    """What has been read of one run."""

    path: Path
    settings: Settings
    lines: list[Values]  # those of its log that have a return
    summary: Values  # empty unless the run has finished


Experiments = dict[str, list[LoggedRun]]


class _TableRow(NamedTuple):
    runs: str
    seeds: str
    steps: str
    seconds: str
    mean: str = "-"
    interval: str = "-"
    of: str = "no episode is logged yet"


def find_experiments(paths: Sequence[Path]) -> Experiments:
    """Group runs that differ in their seeds and in nothing else, under names that tell them apart.

    A run that repeats another's seed is no further sample, so it starts another group.
    """
    folders = dict.fromkeys(folder.resolve() for path in paths for folder in _run_folders(path))
    groups: dict[tuple[str, int], list[LoggedRun]] = {}
    repeats: Counter[tuple[str, int]] = Counter()
    for run in map(_read, folders):
        recipe = json.dumps(_recipe(run))
        repeats[recipe, run.settings.run.seed] += 1
        groups.setdefault((recipe, repeats[recipe, run.settings.run.seed]), []).append(run)
    recipes = [_recipe(runs[0]) for runs in groups.values()]
    names = [_name(recipe, recipes) for recipe in recipes]
    return {
        name if names.count(name) == 1 else f"{name} in {runs[0].path}": runs
        for name, runs in zip(names, groups.values(), strict=True)
    }


def _run_folders(path: Path) -> list[Path]:
    directory = RunDirectory(path)
    if directory.holds_run():
        return [directory.path]
    logged = sorted(log.parent for log in directory.path.glob("**/metrics.jsonl"))
    if not (inner := [folder for folder in logged if RunDirectory(folder).holds_run()]):
        raise UsageError(f"{path} is not a run directory, and holds none")
    return inner


def _read(folder: Path) -> LoggedRun:
    directory = RunDirectory(folder)
    lines, summary = read_log(directory.metrics).lines, read_summary(directory.summary)
    if summary and lines and summary["steps"] < lines[-1]["step"]:
        summary = {}  # the run has been extended since
    with_returns = [line for line in lines if line.get("episode_return") is not None]
    return LoggedRun(folder, read_settings(directory), with_returns, summary)


def _recipe(run: LoggedRun) -> Values:
    """Return all that makes a run the experiment that it is."""
    values = run.settings.flat()
    recipe = {
        name: x for name, x in values.items() if name != "seed" and not DECLARED[name].resumable
    }
    if (recipe["custom"] or recipe["env"] == FROM_PYTHON) and not recipe["fingerprint"]:
        recipe["fingerprint"] = str(run.path)  # nothing says that another run had the same code
    return recipe


def _name(recipe: Values, recipes: list[Values]) -> str:
    """Name a recipe by its environment, its preset, and the flags in which its like differ."""
    alike = [x for x in recipes if (x["env"], x["preset"]) == (recipe["env"], recipe["preset"])]
    differences = [
        f"{fields.flag(name)} {fields.spell(value)}"
        for name, value in recipe.items()
        if DECLARED[name].help and any(other.get(name) != value for other in alike)
    ]
    return " ".join([recipe["env"], recipe["preset"], *differences])


def half_interval(values: Sequence[float]) -> float:
    """Compute half the width of the mean's 95% confidence interval, by Student's t."""
    from scipy import special

    count = len(values)
    return special.stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / count**0.5


def table(experiments: Experiments) -> str:
    """Return a table of each experiment's final score, with its interval over the seeds."""
    rows = [_TableRow("runs", "seeds", "steps", "seconds", "mean", "95% interval", "of")]
    rows += [_table_row(name, runs) for name, runs in experiments.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _table_row(name: str, runs: list[LoggedRun]) -> _TableRow:
    ends = [run.summary or (run.lines[-1] if run.lines else {}) for run in runs]
    steps = min(end.get("steps") or end.get("step") or 0 for end in ends)
    seconds = np.mean([end.get("seconds", 0) for end in ends])
    row = _TableRow(name, seeds=str(len(runs)), steps=f"{steps:,}", seconds=f"{seconds:,.0f}")
    if all(run.summary.get("evaluation") for run in runs):
        finals, kind = [run.summary["evaluation"]["mean"] for run in runs], "the final evaluation"
    elif all(run.lines for run in runs):
        finals = [_late_return(run.lines) for run in runs]
        kind = f"the late {runs[0].settings.task.return_label} while exploring"
    else:
        return row
    mean = float(np.mean(finals))
    if len(runs) > 1:
        half = half_interval(finals)
        row = row._replace(interval=f"{number(mean - half)} to {number(mean + half)}")
    return row._replace(mean=number(mean), of=kind)


def _late_return(lines: list[Values]) -> float:
    late = [line for line in lines if line["step"] >= (1 - LAST_PART) * lines[-1]["step"]]
    return float(np.mean([line["episode_return"] for line in late]))
