"""Pre-train an encoder for racer-latent, which sees the same road in every visual domain.

%(prog)s --out DIR [--data DIR] [settings]
"""

from collections.abc import Sequence
from pathlib import Path

from jaxppo import cli, fields
from jaxppo.pretraining.config import Config


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.Parser("jaxppo.pretrain", __doc__)
    add = parser.add_argument
    add("--out", type=Path, default="runs/encoder", metavar="DIR", help="runs/encoder by default")
    add("--data", type=Path, metavar="DIR", help="DIR/<domain>/*.npz, in place of the simulator")
    parser.add_settings("settings", Config)
    args, given = parser.parse_settings(argv)
    known = fields.by_name(Config)
    config = Config(**{name: fields.parse(known[name], text) for name, text in given.items()})
    from jaxppo.hardware import compile_cache
    from jaxppo.pretraining.training import pretrain

    compile_cache.enable()
    pretrain(config, args.data, args.out.expanduser())
    print(f"use it with --preset racer-latent --encoder-path {args.out}")


if __name__ == "__main__":
    cli.run(main)
