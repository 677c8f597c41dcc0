"""What the commands share: flags made from settings, and failures reported in one line."""

import argparse
import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from jaxppo import fields
from jaxppo.errors import JaxppoError, UsageError, exit_status, unknown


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
        self.settings: set[str] = set()

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def add_settings(self, title: str, config: type) -> None:
        """A flag for each setting that has none yet."""
        group = self.add_argument_group(title)
        for field in fields.by_name(config).values():
            if field.name in self.settings or not field.metadata["help"]:
                continue
            self.settings.add(field.name)
            kind, choices = type(field.default), "|".join(field.metadata["choices"])
            shapes = {bool: "true|false", int: "N", float: "X", tuple: "N,N", str: "NAME"}
            bare: dict[str, Any] = {"nargs": "?", "const": "true"} if kind is bool else {}
            group.add_argument(
                fields.flag(field.name),
                default=argparse.SUPPRESS,
                help=field.metadata["help"],
                metavar=choices or field.metadata["shape"] or shapes.get(kind, "JSON"),
                **bare,
            )

    def add_run_settings(self) -> None:
        """Every setting of a run, under the most general heading that has it."""
        from jaxppo import agents, envs
        from jaxppo.networks.config import NetworkConfig
        from jaxppo.runs.settings import RunConfig

        groups: dict[str, type] = {"run": RunConfig, "environment": envs.Config}
        groups |= {f"{game.title} only": game for game in envs.ids.GAMES}
        groups |= {"network": NetworkConfig, "learning": agents.AgentConfig}
        groups |= {f"{name.upper()} only": config for name, config in agents.CONFIGS.items()}
        for title, group in groups.items():
            self.add_settings(title, group)

    def parse_settings(self, argv: Sequence[str] | None) -> tuple[Any, dict[str, str]]:
        """The command's own arguments, and the text of each setting that was given."""
        args = self.parse(argv)
        return args, {name: text for name, text in vars(args).items() if name in self.settings}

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
    atexit.register(gc.freeze)  # or the interpreter spends 0.3 s on garbage as it exits
    try:
        command()
    except (JaxppoError, OSError, KeyboardInterrupt) as error:
        prefix = "error: " * isinstance(error, Exception)
        message = "; ".join([str(error) or "interrupted", *getattr(error, "__notes__", [])])
        print(prefix + message, file=sys.stderr)
        sys.exit(exit_status(error))
