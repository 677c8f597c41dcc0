"""What the commands share: flags made from settings, and failures reported in one line."""

import argparse
import dataclasses
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from jaxppo import fields
from jaxppo.errors import JaxppoError, UsageError, unknown


class Parser(argparse.ArgumentParser):
    def __init__(self, module: str, description: str | None, epilog: str | None = None) -> None:
        super().__init__(
            f"python -m {module}",
            usage=(description or "").splitlines()[-1],
            description=(description or "").splitlines()[0],
            epilog=epilog,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def add_settings(self, title: str, settings: Iterable[dataclasses.Field]) -> None:
        """A flag for each field. Only those that the user gives appear in the result."""
        group = self.add_argument_group(title)
        for field in settings:
            kind, choices = type(field.default), "|".join(field.metadata["choices"])
            shapes = {bool: "true|false", int: "N", float: "X", tuple: "N,N", str: "NAME"}
            bare: dict[str, Any] = {"nargs": "?", "const": "true"} if kind is bool else {}
            group.add_argument(
                fields.flag(field.name),
                default=argparse.SUPPRESS,
                help=field.metadata["help"],
                metavar=choices or shapes[kind],
                **bare,
            )

    def parse(self, argv: Sequence[str] | None) -> argparse.Namespace:
        words = [_hyphenate(word) for word in (sys.argv[1:] if argv is None else argv)]
        args, extra = self.parse_known_args(words)
        if extra:
            raise unknown("flag", extra[0].partition("=")[0], self._option_string_actions)
        return args


def _hyphenate(word: str) -> str:
    name, equals, value = word.partition("=")
    return name.replace("_", "-") + equals + value if word.startswith("--") else word


def run(command: Callable[[], None]) -> None:
    try:
        command()
    except (JaxppoError, OSError) as error:
        _leave("error: ", error, 2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt as interrupt:
        _leave("", interrupt, 128 + getattr(interrupt, "number", 2))


def _leave(prefix: str, error: BaseException, status: int) -> NoReturn:
    message = "; ".join([str(error) or "interrupted", *getattr(error, "__notes__", [])])
    print(prefix + message, file=sys.stderr)
    sys.exit(status)
