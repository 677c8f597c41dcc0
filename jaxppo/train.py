"""Train an agent, and leave a run directory with its checkpoint, curve, score and video.

%(prog)s --env ID [--preset NAME] [--run-dir DIR] [--resume] [settings]
"""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path

from jaxppo import cli, fields
from jaxppo.errors import UsageError


def main(argv: Sequence[str] | None = None) -> None:
    # Until now the process has only imported, so its CPU time is its age.
    began = time.monotonic() - time.process_time()
    # Imported here, so that an early Ctrl-C is caught like any other.
    from jaxppo import hardware, resolve
    from jaxppo.runs import memory, report, settings, training
    from jaxppo.runs.directory import RunDirectory

    args = vars(_parser().parse(argv))
    config, path, resume = args.pop("config"), args.pop("run_dir"), args.pop("resume")
    given = settings.read_file(config) if config else {}
    given |= {name: fields.parse(settings.FIELDS[name], text) for name, text in args.items()}
    if resume and path is None:
        raise UsageError("--resume needs --run-dir")
    if resume and RunDirectory(path).config.exists():
        chosen = resolve.resumed_run(RunDirectory(path).settings(), given)
    else:
        chosen = resolve.new_run(given)
    chosen = resolve.on_this_machine(chosen)
    lines = [report.headline(chosen, memory.require(chosen))]
    if chosen.run.device == "auto" and (advice := hardware.idle_gpu_advice()):
        lines.append(f"note: {advice}")
    name = (
        f"{chosen.env.env}-{chosen.run.preset}-seed{chosen.run.seed}-{time.strftime('%m%d-%H%M%S')}"
    )
    directory = RunDirectory(path or Path("runs", name))
    training.train(chosen, directory, resume, began, "\n".join(lines))


def _parser() -> cli.Parser:
    from jaxppo.agents.ppo_config import Config as PPOConfig
    from jaxppo.envs import Config, ids
    from jaxppo.presets import PRESETS
    from jaxppo.runs.settings import RunConfig

    listing = "".join(f"\n  {name:14}{preset.about}" for name, preset in PRESETS.items())
    epilog = f"presets:{listing}\n\nA preset comes first, then --config, then flags."
    parser = cli.Parser("jaxppo.train", __doc__, epilog)
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings, as JSON or TOML")
    parser.add_argument(
        "--run-dir", type=Path, metavar="DIR", help="by default, a new one in runs/"
    )
    parser.add_argument("--resume", action="store_true", help="continue the run there, or start it")
    shared = dataclasses.fields(Config)
    parser.add_settings("run", dataclasses.fields(RunConfig))
    parser.add_settings("environment", shared)
    parser.add_settings("PPO", dataclasses.fields(PPOConfig))
    for game in ids.GAMES:
        title = f"{game.__name__.removesuffix('Config')} only"
        parser.add_settings(title, dataclasses.fields(game)[len(shared) :])
    return parser


if __name__ == "__main__":
    cli.run(main)
