"""The scores of CarRacing runs in each of the seven visual domains, on Gymnasium's test seeds."""

import json
from pathlib import Path

from benchmarks import output
from benchmarks.process import run_python
from jaxppo.envs.car_racing.sim.domains import DOMAINS


def main() -> None:
    """Print the table that the command line asks for, and save it as JSON."""
    parser = output.parser(__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN")
    parser.add_argument("--episodes", type=int, default=100)
    args = parser.parse_args()
    rows = []
    for run in args.runs:
        rows.append({"run": run.name})
        for domain in DOMAINS:
            flags = ["--json", "--domain", domain, "--episodes", str(args.episodes)]
            result = json.loads(run_python("-m", "jaxppo.evaluate", str(run), *flags).result)
            rows[-1][domain] = f"{result['mean']:.0f} +- {result['std']:.0f}"
            print(run.name, domain, rows[-1][domain], flush=True)
    output.publish(args.out / "transfer.json", rows, episodes=args.episodes)


if __name__ == "__main__":
    main()
