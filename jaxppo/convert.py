"""Turn the saved weights of a PyTorch system into a run that can be evaluated or trained further.

%(prog)s FILE... --preset NAME --env ID --run-dir DIR [settings]
"""

from collections.abc import Sequence
from pathlib import Path

from jaxppo import cli
from jaxppo.errors import UsageError


def main(argv: Sequence[str] | None = None) -> None:
    from jaxppo.presets import PRESETS

    originals = {name: preset.original for name, preset in PRESETS.items() if preset.original}
    parser = cli.Parser("jaxppo.convert", __doc__, f"presets: {', '.join(originals)}")
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help="in any order")
    parser.add_argument("--run-dir", type=Path, required=True, metavar="DIR", help="a new one")
    parser.add_run_settings()
    args, given = parser.parse_settings(argv)
    from jaxppo import resolve
    from jaxppo.hardware import devices
    from jaxppo.runs import files, settings, weights
    from jaxppo.runs.directory import RunDirectory

    given = settings.parse(given)
    if (original := originals.get(given.get("preset", ""))) is None:
        raise UsageError(f"--preset must be one of {', '.join(originals)}")
    devices.configure("cpu", whole_process=True)
    chosen, directory = resolve.new_run(original.settings | given), RunDirectory(args.run_dir)
    policy = weights.from_pytorch(args.files, original.layout, chosen)
    with directory.claim(resume=None):
        directory.save("step", {"agent": {"policy": policy}}, {"step": 0})
        files.write_atomically(directory.config, chosen.to_json().encode())
    print(f"wrote {directory.path}, for {chosen.env.env} ({chosen.env.aids})")
    print("score it with python -m jaxppo.evaluate, or train it further with --resume")


if __name__ == "__main__":
    cli.run(main)
