"""Train an agent, and leave a run directory with its checkpoint, curve, score and video.

%(prog)s --env ID [--preset NAME] [--run-dir DIR] [--resume] [settings]
"""

import time
from collections.abc import Sequence
from pathlib import Path

from jaxppo import cli


def main(argv: Sequence[str] | None = None) -> None:
    # Until now the process has only imported, so its CPU time is its age.
    began = time.monotonic() - time.process_time()
    args, given = _parser().parse_settings(argv)
    # Imported here, so that help is quick and an early Ctrl-C is caught like any other.
    from jaxppo import launch
    from jaxppo.hardware import cluster, compile_cache
    from jaxppo.runs import learner, settings

    given = (settings.read_file(args.config) if args.config else {}) | settings.parse(given)
    if args.distributed:
        place = cluster.Cluster.from_slurm(args.coordinator)
    else:
        place = cluster.Cluster.from_flags(args.coordinator, args.num_processes, args.process_id)
    jobs = launch.plan(given, args.run_dir, args.resume, args.num_seeds)
    compile_cache.enable(place.processes)
    launch.launch(jobs, args.resume, began, place, learner.Custom(), whole_process=True)


def _parser() -> cli.Parser:
    from jaxppo.presets import PRESETS

    listing = "".join(f"\n  {name:16}{preset.about}" for name, preset in PRESETS.items())
    epilog = f"presets:{listing}\n\nA preset comes first, then --config, then flags. "
    epilog += "A run's config.json has every value."
    parser = cli.Parser("jaxppo.train", __doc__, epilog)
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="settings, as JSON or TOML")
    add("--run-dir", type=Path, metavar="DIR", help="by default, a new one in runs/")
    add("--resume", action="store_true", help="continue the run there, or start it")
    add("--num-seeds", type=int, default=1, metavar="N", help="that many runs, in DIR/seed-*")
    add = parser.add_argument_group("several processes").add_argument
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    add("--num-processes", type=int, metavar="N", help="how many there are")
    add("--process-id", type=int, metavar="I", help="this one, from 0")
    add("--distributed", action="store_true", help="take those three from SLURM")
    parser.add_run_settings()
    return parser


if __name__ == "__main__":
    cli.run(main)
