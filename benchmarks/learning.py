"""Does `atari` learn Breakout as the PyTorch baseline does? The start of the 10M-step schedule."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks import output, process

TRAINERS = ("jaxppo", "torch-tuned")
BINS = 20


def curve(trainer: str, seed: int, steps: int) -> list[float]:
    """Train, and return the mean score of the games that ended in each of `BINS` stretches."""
    from benchmarks import trainers
    from jaxppo import presets

    settings = presets.load(env="Breakout-v5", seed=seed)
    count = -(-steps // trainers.batch_size(settings))
    bins: list[list[float]] = [[] for _ in range(BINS)]
    for i, iteration in enumerate(itertools.islice(trainers.TRAINERS[trainer](settings), count)):
        bins[i * BINS // count] += iteration.scores
    return [float(np.mean(scores)) for scores in bins]


def chart(curves: dict[str, np.ndarray], steps: int, path: Path) -> None:
    """Save a chart of each trainer's curves, which are [seeds, BINS]."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="steps", ylabel="score of a whole game, while training")
    x = (np.arange(BINS) + 0.5) * steps / BINS
    for name, seeds in curves.items():
        axes.plot(x, seeds.mean(axis=0), label=f"{name}: mean and range of {len(seeds)} seeds")
        axes.fill_between(x, seeds.min(axis=0), seeds.max(axis=0), alpha=0.25)
    axes.set_title("Breakout-v5, preset atari")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    """Print each run's last scores, and save the curves as JSON and as a chart."""
    parser = output.parser(__doc__)
    parser.add_argument("--steps", type=int, default=500_000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    args = parser.parse_args()

    def run(job: tuple[str, int]) -> list[float]:
        return process.call(curve, *job, args.steps).result

    with ThreadPoolExecutor(args.jobs) as pool:
        results = np.array(list(pool.map(run, itertools.product(TRAINERS, args.seeds))))
    curves = dict(zip(TRAINERS, results.reshape(len(TRAINERS), -1, BINS), strict=True))
    rows = [
        {
            "trainer": name,
            "seed": seed,
            "score over the last tenth": float(scores[-BINS // 10 :].mean()),
        }
        for name, seeds in curves.items()
        for seed, scores in zip(args.seeds, seeds, strict=True)
    ]
    output.publish(
        args.out / "learning.json", rows, curves={k: v.tolist() for k, v in curves.items()}
    )
    chart(curves, args.steps, args.out / "learning.png")


if __name__ == "__main__":
    main()
