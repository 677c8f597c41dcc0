"""Steps per second of jaxppo and its baselines, in turn, each in a process of its own.

Every trainer in a case has the same environment, network and settings, but for `jaxppo-simulator`,
which shows what the simulator adds. Rates are medians over iterations, the first left out.
"""

import statistics
import time
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import output, process
from jaxppo.fields import Values

MAIN = ["jaxppo", "torch-tuned", "torch-eager"]
EAGER = ["jaxppo", "torch-eager"]
ON_GYMNASIUM = {"env": "CarRacing-v3", "backend": "subprocess"}
OTHERS = ["jaxppo-float32", "torch-tuned-float32", "sb3", "plain-jax"]
CASES: dict[str, tuple[Values, list[str]]] = {
    "breakout": ({"env": "Breakout-v5"}, MAIN + OTHERS),
    "seaquest": ({"env": "Seaquest-v5"}, MAIN),
    "breakout-64": ({"env": "Breakout-v5", "num_envs": 64, "minibatch_size": 1024}, MAIN),
    "car-racing": (ON_GYMNASIUM, [*MAIN, "jaxppo-simulator"]),
    "atari-lenet": ({"env": "Breakout-v5", "preset": "atari-lenet"}, EAGER),
    **{
        name: (ON_GYMNASIUM | {"preset": name}, [*EAGER, "jaxppo-simulator"])
        for name in ("racer-gaussian", "racer-latent")
    },
}


def measure(case: str, trainer: str, seconds: float) -> output.Row:
    """Time one trainer on one case for `seconds`, after its first iteration, in this process."""
    from benchmarks.trainers import TRAINERS
    from jaxppo import presets

    settings = presets.load(**CASES[case][0])
    start = time.perf_counter()
    iterations = TRAINERS[trainer](settings)
    next(iterations)
    first, timed = time.perf_counter() - start, []
    for iteration in iterations:
        timed.append(iteration)
        if time.perf_counter() - start - first > seconds:
            break
    times = [(x.env_seconds, x.act_seconds, x.update_seconds) for x in timed]
    steps, totals = timed[0].steps, list(map(sum, times))
    row = {"steps/s": steps / statistics.median(totals), "least": steps / max(totals)}
    row |= {"most": steps / min(totals), "iterations": len(timed)}
    phases = [statistics.median(phase) for phase in zip(*times, strict=True)]
    if all(phases):
        row |= zip(("env", "acting", "update"), (steps / phase for phase in phases), strict=True)
    return row | {"start-up s": max(first - statistics.median(totals), 0.0)}


def run_case(case: str, trainers: list[str], seconds: float) -> list[output.Row]:
    """Time each trainer in a process of its own, and compare it with the PyTorch baselines."""
    rows = {}
    for trainer in trainers:
        child = process.call(measure, case, trainer, seconds)
        rows[trainer] = child.result | {"peak GB": child.gigabytes}
        print(f"{case}, {trainer}: {rows[trainer]['steps/s']:,.0f} steps/s", flush=True)
    bases = [name for name in ("torch-eager", "torch-tuned") if name in rows]
    return [
        {"case": case, "trainer": trainer}
        | {f"x {base}": row["steps/s"] / rows[base]["steps/s"] for base in bases}
        | row
        for trainer, row in rows.items()
    ]


def chart(rows: list[output.Row], path: Path) -> None:
    """Save a bar chart of steps per second, with a panel for each case."""
    rows = [row for row in rows if row["trainer"] != "jaxppo-simulator"]
    cases = {row["case"]: [x for x in rows if x["case"] == row["case"]] for row in rows}
    figure = Figure(figsize=(7, 1 + 0.3 * len(rows) + 0.5 * len(cases)), layout="constrained")
    heights = [len(group) for group in cases.values()]
    panels = figure.subplots(len(cases), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (case, group) in zip(panels, cases.items(), strict=True):
        names = [row["trainer"] for row in group]
        colours = ["tab:blue" if name.startswith("jaxppo") else "tab:gray" for name in names]
        bars = axes.barh(names, [row["steps/s"] for row in group], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set(title=f"{case}: steps/s, end to end", xticks=[], xmargin=0.15)
        axes.invert_yaxis()
    figure.savefig(path, dpi=110)


def main() -> None:
    """Print the table that the command line asks for, and save it as JSON and as a chart."""
    parser = output.parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--trainers", nargs="+", help="only these")
    parser.add_argument("--seconds", type=float, default=12, help="timed for each trainer")
    args = parser.parse_args()
    rows = []
    for case in args.cases:
        trainers = [name for name in CASES[case][1] if name in (args.trainers or [name])]
        rows += run_case(case, trainers, args.seconds)
    output.publish(args.out / "throughput.json", rows)
    chart(rows, args.out / "throughput.png")


if __name__ == "__main__":
    main()
