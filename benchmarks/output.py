"""How every benchmark reports: a Markdown table on the screen, and JSON in `results/`."""

import argparse
import importlib.metadata
import json
from pathlib import Path

# One line of a table, by the names of its columns. None leaves a cell empty.
Row = dict[str, str | float | None]


def parser(description: str | None) -> argparse.ArgumentParser:
    """Make a benchmark's argument parser, which has `--out` already."""
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    result.add_argument("--out", type=Path, default=Path("results"), help="where files go")
    return result


def table(rows: list[Row]) -> str:
    """Format rows as a Markdown table, with columns in the order in which they first appear."""
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [names, ["---"] * len(names), *([_cell(row.get(n)) for n in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)


def publish(path: Path, rows: list[Row], **details: object) -> None:
    """Print a table under the machine's description, and save both with `details` as JSON."""
    from jaxppo.envs.config import count_cores
    from jaxppo.hardware import devices

    machine = f"{count_cores()} cores of {devices.cpu_name()}, device {devices.device_name()}"
    machine += f", jax {importlib.metadata.version('jax')}"
    print(f"\n{machine}\n\n{table(rows)}", flush=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine, "rows": rows} | details, indent=1) + "\n")
