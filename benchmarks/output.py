"""How every benchmark reports: a Markdown table on the screen, and JSON in `results/`."""

import argparse
import importlib.metadata
import json
from pathlib import Path
from typing import Any


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    result.add_argument("--out", type=Path, default=Path("results"), help="where files go")
    return result


def table(rows: list[dict[str, Any]]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row))
    cells = [names, ["---"] * len(names), *([_cell(row.get(n)) for n in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return "" if value is None else str(value)


def publish(path: Path, rows: list[dict[str, Any]], **details: Any) -> None:
    from jaxppo.envs.config import count_cores
    from jaxppo.hardware import devices

    machine = f"{count_cores()} cores of {devices.cpu_name()}, device {devices.device_name()}"
    machine += f", jax {importlib.metadata.version('jax')}"
    print(f"\n{machine}\n\n{table(rows)}", flush=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": machine, "rows": rows} | details, indent=1) + "\n")
