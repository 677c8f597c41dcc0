"""Named settings, and which of them suits an environment."""

from typing import Any

from jaxppo.envs.atari.config import AtariConfig
from jaxppo.envs.config import Config
from jaxppo.envs.general.config import GeneralConfig
from jaxppo.presets import atari, general, off_policy, racing
from jaxppo.presets.preset import Preset
from jaxppo.types import Spec

PRESETS: dict[str, Preset] = racing.PRESETS | off_policy.PRESETS | atari.PRESETS | general.PRESETS
# The Nature CNN's kernels need this much.
SMALL_SIDE = 36


def default_for(game: type[Config], backend: str, spec: Spec | None) -> str:
    """`spec` is known for an environment that is not one of our games."""
    if spec is None:
        racer = "racer-cnn" if backend == "envpool" else "racer"
        return "atari" if game is AtariConfig else racer
    if not spec.is_picture:
        return "vector"
    return "picture-small" if min(spec.frame_shape[1:]) < SMALL_SIDE else "picture"


def settings_on(preset: Preset, game: type[Config], backend: str) -> dict[str, Any] | None:
    if preset.game is game:
        return preset.settings | preset.on_backend.get(backend, {})
    return preset.elsewhere if game is GeneralConfig else None
