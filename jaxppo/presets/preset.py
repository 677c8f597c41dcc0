"""What a preset is. Whatever one leaves out keeps the default of its field."""

from typing import Any, NamedTuple

from jaxppo.envs.config import Config
from jaxppo.runs.pytorch import Layout


class Original(NamedTuple):
    """The files of the PyTorch system that a preset stands for."""

    layout: Layout
    # What its models really played with, where the preset corrects that.
    settings: dict[str, Any]


class Preset(NamedTuple):
    game: type[Config]
    about: str
    settings: dict[str, Any]
    # Further settings on a backend, where its speed calls for others.
    on_backend: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    original: Original | None = None
    # The settings for an environment that is not one of our games, if it has any.
    elsewhere: dict[str, Any] | None = None
