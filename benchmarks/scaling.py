"""One run on more devices and processes, and four seeds in one command against four commands.

On a CPU the devices are virtual, and share the cores that one device already uses.
"""

import json
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import output
from benchmarks.process import run_python

CASES = {
    "racer-quick": ["--env", "CarRacing-v3", "--preset", "racer-quick"],
    "atari": ["--env", "Breakout-v5", "--total-steps", "8192"],
}
SEEDS = 4


def train(run_dir: Path, flags: list[str], cache: str | None = None) -> float:
    command = ["-m", "jaxppo.train", *flags, "--eval-episodes", "0", "--run-dir", str(run_dir)]
    return run_python(*command, cache=cache)[1]


def spread(run_dir: Path, flags: list[str], devices: int, processes: int) -> dict[str, Any]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = [*flags, "--num-devices", str(devices), "--coordinator", address]
    commands = [
        [*flags, "--num-processes", str(processes), "--process-id", str(i)]
        for i in range(processes)
    ]
    with ThreadPoolExecutor(processes) as pool:
        seconds = max(pool.map(lambda flags: train(run_dir, flags), commands))
    with np.load(max(run_dir.glob("checkpoints/step-*.npz"))) as saved:
        size = sum(saved[x].nbytes for x in saved.files if x.startswith("agent/policy/params/"))
    rate = json.loads((run_dir / "summary.json").read_text())["steps_per_second"]
    row = {"devices": devices, "processes": processes, "steps/s": rate, "seconds": seconds}
    return row | {"MB of gradient": size / 1e6}


def seeds(folder: Path, flags: list[str]) -> list[dict[str, Any]]:
    """Both start cold. The four commands share a compilation cache, as they would for a user."""
    together = train(folder / "together", [*flags, "--num-seeds", str(SEEDS)])
    with tempfile.TemporaryDirectory() as cache:
        apart = sum(train(folder / str(i), [*flags, "--seed", str(i)], cache) for i in range(SEEDS))
    return [
        {"case": f"racer-quick, {SEEDS} seeds in one command", "seconds": together},
        {"case": f"racer-quick, {SEEDS} commands", "seconds": apart},
    ]


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("--devices", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--processes", type=int, nargs="*", default=[2], help="of one device each")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    folder, rows = Path(tempfile.mkdtemp(prefix="scaling-", dir=args.out)), []
    for case, flags in CASES.items():
        for shape in [*((n, 1) for n in args.devices), *((n, n) for n in args.processes)]:
            run_dir = folder / "-".join(map(str, (case, *shape)))
            rows.append({"case": case} | spread(run_dir, flags, *shape))
            print(rows[-1], flush=True)
    output.publish(args.out / "scaling.json", rows + seeds(folder, CASES["racer-quick"]))


if __name__ == "__main__":
    main()
