"""The speed benchmarks in turn, on whichever device is present, each at a short setting."""

import subprocess
import sys
import time

from benchmarks import output

SET = [
    "throughput --cases breakout --trainers jaxppo torch-tuned torch-eager --seconds 4",
    "off_policy --cases td3 td3-deep --trainers jaxppo torch-eager --seconds 2",
    "convolution",
    "simulator",
    "scores --env CarRacing-v3 --preset racer-quick --seeds 0 --episodes 10",
    "general --envs CartPole-v1 --seeds 0",
]


def main() -> None:
    out, start = output.parser(__doc__).parse_args().out, time.perf_counter()
    for line in SET:
        name, *flags = line.split()
        command = [sys.executable, "-m", f"benchmarks.{name}", *flags, "--out", str(out)]
        subprocess.run(command, check=True)
    print(f"\nall in {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
