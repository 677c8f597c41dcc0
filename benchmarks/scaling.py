"""One run on more devices and processes, and four seeds in one command against four commands.

On a CPU the devices are virtual, and share the cores that one device already uses.
"""

import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import output, process
from benchmarks.process import train

CASES = {
    "racer-quick": ["--env", "CarRacing-v3", "--preset", "racer-quick"],
    "atari": ["--env", "Breakout-v5", "--total-steps", "8192"],
}


def most_devices() -> int:
    """Return how many devices to try at most: every GPU, or two virtual CPUs."""
    import jax

    return 2 if jax.default_backend() == "cpu" else jax.device_count()


def spread(run_dir: Path, flags: list[str], devices: int, processes: int) -> output.Row:
    """Time one run on this many devices, which this many local processes share."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = [*flags, "--num-devices", str(devices), "--coordinator", address]
    commands = [
        [*flags, "--num-processes", str(processes), "--process-id", str(i)]
        for i in range(processes)
    ]
    with ThreadPoolExecutor(processes) as pool:
        children = list(pool.map(lambda flags: train(run_dir, *flags), commands))
    with np.load(max(run_dir.glob("checkpoints/step-*.npz"))) as saved:
        size = sum(saved[x].nbytes for x in saved.files if x.startswith("agent/policy/params/"))
    rate, seconds = children[0].result["steps_per_second"], max(x.seconds for x in children)
    row = {"devices": devices, "processes": processes, "steps/s": rate, "seconds": seconds}
    return row | {"MB of gradient": size / 1e6}


def seeds(folder: Path, flags: list[str], count: int) -> list[output.Row]:
    """Time `count` seeds in one command, and then in a command each.

    Both start cold. Separate commands share a compilation cache, as they would for a user.
    """
    together = train(folder / "together", *flags, "--num-seeds", count).seconds
    with tempfile.TemporaryDirectory() as cache:
        runs = [train(folder / str(i), *flags, "--seed", i, cache=cache) for i in range(count)]
    return [
        {"case": f"racer-quick, {count} seeds in one command", "seconds": together},
        {"case": f"racer-quick, {count} commands", "seconds": sum(x.seconds for x in runs)},
    ]


def main() -> None:
    """Print the table that the command line asks for, and save it as JSON."""
    parser = output.parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seeds", type=int, default=4, help="to compare in one command; 0 skips")
    parser.add_argument("--devices", type=int, nargs="+", help="by default 1, and 2 or all GPUs")
    parser.add_argument("--processes", type=int, nargs="*", default=[2], help="of one device each")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    folder, rows = Path(tempfile.mkdtemp(prefix="scaling-", dir=args.out)), []
    devices = args.devices or sorted({1, process.call(most_devices).result})
    for case in args.cases:
        for shape in [*((n, 1) for n in devices), *((n, n) for n in args.processes)]:
            run_dir = folder / "-".join(map(str, (case, *shape)))
            rows.append({"case": case} | spread(run_dir, CASES[case], *shape))
            print(rows[-1], flush=True)
    rows += seeds(folder, CASES["racer-quick"], args.seeds) if args.seeds else []
    output.publish(args.out / "scaling.json", rows)


if __name__ == "__main__":
    main()
