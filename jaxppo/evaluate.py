"""Score a run's policy on Gymnasium's own environment.

%(prog)s RUN_DIR [options]
"""

import json
from collections.abc import Sequence
from pathlib import Path

from jaxppo import cli
from jaxppo.errors import RunError, UsageError


def main(argv: Sequence[str] | None = None) -> None:
    args = _parser().parse(argv)
    if args.episodes < 1 or args.seed < 0:
        raise UsageError("--episodes must be at least 1, and --seed at least 0")
    if args.render and args.video:
        raise UsageError("choose one of --render and --video")

    from jaxppo.hardware import compile_cache, devices
    from jaxppo.runs import evaluation
    from jaxppo.runs.policy import load_policy

    compile_cache.enable()
    # One frame at a time gains nothing from a GPU, which a run may be using.
    devices.configure("cpu", whole_process=True)
    policy = load_policy(args.run_dir, checkpoint=args.checkpoint, actions=args.actions)
    if args.domain:
        policy.config = evaluation.in_domain(policy.config, args.domain)
    if not args.json:
        print(policy.source, flush=True)
    result = evaluation.evaluate(policy, args.episodes, args.seed, args.video, args.render)
    result |= {"checkpoint": policy.source, "step": policy.step}
    print(json.dumps(result) if args.json else evaluation.describe(result))
    if "no_video" in result:
        raise RunError(f"no video: {result['no_video']}")


def _parser() -> cli.Parser:
    from jaxppo.envs.car_racing.sim.domains import DOMAINS
    from jaxppo.envs.config import TEST_SEED

    parser = cli.Parser("jaxppo.evaluate", __doc__)
    add = parser.add_argument
    add("run_dir", type=Path, metavar="RUN_DIR", help="as train or convert left it")
    add("--episodes", type=int, default=10, metavar="N", help="10 by default")
    add("--seed", type=int, default=TEST_SEED, metavar="N", help="episode i uses N + i")
    add(
        "--actions",
        choices=["sample", "mode"],
        help="by default, sample on Atari and mode elsewhere",
    )
    add("--checkpoint", choices=["latest", "best"], default="latest", help="latest by default")
    add("--domain", choices=DOMAINS, help="CarRacing's look; by default, that of training")
    add("--json", action="store_true", help="print one JSON object")
    add("--video", type=Path, metavar="FILE", help="film the first episode, as .mp4 or .webm")
    add("--render", action="store_true", help="show the episodes in a window")
    return parser


if __name__ == "__main__":
    cli.run(main)
