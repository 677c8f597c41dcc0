"""Learning curves: one run's, and several runs' side by side."""

import io
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from jaxppo.errors import UsageError
from jaxppo.fields import Values
from jaxppo.reports.comparison import Experiments
from jaxppo.reports.text import counted

if TYPE_CHECKING:  # Importing matplotlib takes a while, and a run needs it only as it ends.
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = ".png", ".svg", ".pdf"
POINTS, LEGEND_COLUMNS = 60, 130


def learning_curve(lines: list[Values], title: str, label: str) -> bytes:
    """Draw the returns in a run's log against its steps, as a PNG."""
    figure, (axes,) = _figure(["steps"], label)
    axes.set_title(title, parse_math=False)
    series = (
        ("episode_return", "-", f"{label} while exploring"),
        ("eval_score", "o", "validation score"),
    )
    for name, style, legend in series:
        points = [(line["step"], line[name]) for line in lines if line.get(name) is not None]
        if points:
            axes.plot(*zip(*points, strict=True), style if len(points) > 1 else "o", label=legend)
            axes.legend(loc="lower right")
    return _encode(figure, ".png")


def compare(experiments: Experiments, suffix: str) -> bytes:
    """Draw each experiment's mean, in a band from its lowest seed to its highest."""
    if suffix.lower() not in FORMATS:
        raise UsageError(f"the plot must be {', '.join(FORMATS)}, not {suffix or 'unnamed'}")
    labels = sorted({runs[0].settings.task.return_label for runs in experiments.values()})
    figure, panels = _figure(["steps", "seconds"], f"{' or '.join(labels)} while exploring")
    handles, names = [], []
    for i, (name, runs) in enumerate(experiments.items()):
        if logs := [run.lines for run in runs if run.lines]:
            steps, seconds, curves = _on_one_grid(logs)
            for axes, x in zip(panels, (steps, seconds), strict=True):
                marker = "o" if x[0] == x[-1] else None
                (line,) = axes.plot(x, curves.mean(0), color=f"C{i}", marker=marker)
                axes.fill_between(x, curves.min(0), curves.max(0), color=f"C{i}", alpha=0.2, lw=0)
            handles.append(line)
            text = f"{name}, {counted(len(logs), 'seed')}".replace("$", r"\$")
            names.append(textwrap.fill(text, LEGEND_COLUMNS, break_on_hyphens=False))
    figure.legend(handles, names, loc="outside lower center", frameon=False)
    figure.set_figheight(figure.get_figheight() + 0.2 * sum(x.count("\n") + 1 for x in names))
    return _encode(figure, suffix.lower())


def _on_one_grid(logs: list[list[Values]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return steps that all logs reach, the mean seconds to them, and each one's smoothed returns.

    Seeds need not overlap in time: of those that take turns, only the first has to compile.
    """
    last = min(lines[-1]["step"] for lines in logs)
    grid = np.linspace(min(max(lines[0]["step"] for lines in logs), last), last, POINTS)
    seconds, curves = [], []
    for lines in logs:
        steps, times, returns = np.array(
            [(x["step"], x["seconds"], x["episode_return"]) for x in lines]
        ).T
        seconds.append(np.interp(grid, steps, times))
        curves.append(np.interp(grid, _smoothed(steps), _smoothed(returns)))
    return grid, np.mean(seconds, axis=0), np.array(curves)


def _smoothed(values: np.ndarray) -> list[float]:
    return [part.mean() for part in np.array_split(values, min(POINTS, len(values)))]


def _figure(across: list[str], label: str) -> tuple["Figure", list["Axes"]]:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(3 + 4 * len(across), 4), dpi=110, layout="constrained")
    panels = figure.subplots(1, len(across), sharey=True, squeeze=False)[0]
    for axes, name in zip(panels, across, strict=True):
        axes.set_xlabel(name)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel(label)
    panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure, list(panels)


def _encode(figure: "Figure", suffix: str) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format=suffix[1:])
    return picture.getvalue()
