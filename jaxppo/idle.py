"""Settings that do nothing beside certain others, so that a run can say so."""

from collections.abc import Callable
from typing import Any

from jaxppo import fields, presets
from jaxppo.runs.settings import FIELDS, Settings
from jaxppo.types import Spec

_PICTURES = "conv_channels conv_kernels conv_strides conv_padding conv_pool last_conv_relu "
_PICTURES += "batch_norm pixels pixel_centre pixel_range"
_SHAPING = "lost_lap_penalty grass_penalty patience"
_PEDAL = "steering_range brake_range gas_bias"
_IDLE: list[tuple[str, str, Callable[[dict[str, Any], Spec], Any]]] = [
    (_PICTURES, "when the agent sees a vector", lambda _, spec: not spec.is_picture),
    ("pixel_centre", "without --pixels plain", lambda x, _: x["pixels"] != "plain"),
    (_SHAPING, "without --shaping", lambda x, _: not x["shaping"]),
    ("least_reward", "with --shaping", lambda x, _: x["shaping"]),
    (_PEDAL, "without --action-map pedal", lambda x, _: x["action_map"] != "pedal"),
    ("encoder_path", "with --init-from", lambda x, _: x["init_from"]),
    ("clip_separately", "without --separate-critic", lambda x, _: not x["separate_critic"]),
    ("value_clip", "without --clip-vloss", lambda x, _: not x["clip_vloss"]),
    ("state_std tanh_mean", "on this distribution", lambda x, _: x["distribution"] != "gaussian"),
]


def notes(settings: Settings) -> list[str]:
    """A line for each setting that the user changed, and that the others leave nothing to do."""
    values, spec = settings.flat(), settings.env.spec
    preset = presets.PRESETS[settings.run.preset]
    usual = presets.settings_on(preset, type(settings.env), settings.env.backend) or {}
    return [
        f"{fields.flag(name)} has no effect {when}"
        for names, when, holds in _IDLE
        for name in names.split()
        if name in values
        and values[name] != usual.get(name, FIELDS[name].default)
        and holds(values, spec)
    ]
