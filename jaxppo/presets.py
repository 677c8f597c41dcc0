"""Named settings. Whatever a preset leaves out keeps the default of its field."""

from typing import Any, NamedTuple

from jaxppo.envs.atari.config import AtariConfig
from jaxppo.envs.car_racing.config import RacingConfig
from jaxppo.envs.config import Config


class Preset(NamedTuple):
    game: type[Config]
    about: str
    settings: dict[str, Any]
    # Further settings on a backend, where its speed calls for others.
    on_backend: dict[str, dict[str, Any]] = {}  # noqa: RUF012


_SLOW_BACKEND = {"num_envs": 16, "num_steps": 64, "minibatch_size": 256, "update_epochs": 6}

PRESETS = {
    "racer": Preset(
        RacingConfig,
        "small picture, dashboard reader and shaping",
        {"total_steps": 3_000_000, "learning_rate": 5e-4},
        {"subprocess": _SLOW_BACKEND | {"total_steps": 500_000}},
    ),
    "racer-quick": Preset(
        RacingConfig,
        "the same, as short as it can be",
        {"total_steps": 500_000},
        {"subprocess": _SLOW_BACKEND},
    ),
    "racer-best": Preset(
        RacingConfig,
        "the same, for the highest score",
        {"total_steps": 20_000_000},
    ),
    "racer-cnn": Preset(
        RacingConfig,
        "no aids: a CNN on stacked frames, and the raw reward",
        {
            "total_steps": 5_000_000,
            "dashboard_reader": False,
            "shaping": False,
            "frame_size": 48,
            "frame_stack": 2,
            "conv_channels": (16, 32),
            "conv_kernels": (4, 3),
            "conv_strides": (4, 2),
            "hidden_sizes": (256,),
            "centre_pixels": True,
            "pixel_range": 32.0,
        },
        {"subprocess": _SLOW_BACKEND, "envpool": _SLOW_BACKEND},
    ),
    "atari": Preset(
        AtariConfig,
        "the Nature CNN with CleanRL's settings",
        {
            "total_steps": 10_000_000,
            "eval_steps": 1_000_000,
            "num_steps": 128,
            "minibatch_size": 256,
            "update_epochs": 4,
            "learning_rate": 2.5e-4,
            "gamma": 0.99,
            "gae_lambda": 0.95,
            "clip_coef": 0.1,
            "clip_vloss": True,
            "ent_coef": 0.01,
            "hidden_sizes": (512,),
            "layer_norm": False,
        },
    ),
    "atari-fast": Preset(
        AtariConfig,
        "a small CNN on small frames, for time to a score",
        {
            "total_steps": 2_000_000,
            "num_envs": 32,
            "num_steps": 64,
            "minibatch_size": 256,
            "frame_size": 42,
            "gamma": 0.99,
            "gae_lambda": 0.9,
            "ent_coef": 0.01,
            "conv_channels": (16, 32),
            "conv_kernels": (6, 4),
            "conv_strides": (3, 2),
            "hidden_sizes": (256,),
            "centre_pixels": True,
            "pixel_range": 16.0,
        },
    ),
}


def default_for(game: type[Config], backend: str) -> str:
    if game is AtariConfig:
        return "atari"
    return "racer-cnn" if backend == "envpool" else "racer"
