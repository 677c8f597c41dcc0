"""The learning curve."""

import io
from typing import Any


def draw(lines: list[dict[str, Any]], title: str, label: str) -> bytes:
    """A PNG of the log's returns against steps."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 4), dpi=110)
    figure.subplots_adjust(left=0.11, right=0.97, bottom=0.12, top=0.92)
    axes = figure.add_subplot(title=title, xlabel="steps", ylabel=label)
    series = (
        ("episode_return", "-", f"{label} while exploring"),
        ("eval_score", "o", "validation score"),
    )
    for name, style, legend in series:
        points = [(line["step"], line[name]) for line in lines if line.get(name) is not None]
        if points:
            axes.plot(*zip(*points, strict=True), style if len(points) > 1 else "o", label=legend)
            axes.legend(loc="lower right")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
