"""Compare runs: score against steps and seconds, with seeds grouped, and a table of final scores.

%(prog)s RUN... [--out FILE]
"""

from collections.abc import Sequence
from pathlib import Path

from jaxppo import cli


def main(argv: Sequence[str] | None = None) -> None:
    parser = cli.Parser("jaxppo.plot", __doc__)
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN", help="a run directory, or a folder of them")
    add("--out", type=Path, default="plot.png", metavar="FILE", help="plot.png; or .svg or .pdf")
    args = parser.parse(argv)
    from jaxppo.runs import comparison, curve, files

    groups = comparison.groups(args.runs)
    files.write_atomically(args.out, curve.compare(groups, args.out.suffix))
    print(f"{comparison.table(groups)}\n\nwrote {args.out}")


if __name__ == "__main__":
    cli.run(main)
