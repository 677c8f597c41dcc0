"""Presets of TD3 and DDPG."""

from jaxppo.envs.car_racing.config import RacingConfig
from jaxppo.presets.preset import Original, Preset
from jaxppo.runs.pytorch import Layout

_TD3 = {"agent": "td3"}
_DDPG = _TD3 | {"num_critics": 1, "policy_frequency": 1, "policy_noise": 0.0}

_RACING = {"total_steps": 2_000_000, "frame_size": 16}
# Steps are dear on the host, so each is learnt from more often.
_HOST = {"num_envs": 16, "updates_per_step": 0.25, "learning_starts": 2000}
_HOST |= {"total_steps": 200_000}
_ELSEWHERE = _HOST | {"num_envs": 8, "gamma": 0.99, "conv_padding": 2, "exploration_noise": 0.3}

_DEEP = {
    "dashboard_reader": False,
    "shaping": False,
    "reward_scale": 1.0,
    "least_reward": -0.1,
    "off_road_penalty": 0.05,
    "stall_frames": 100,
    "action_map": "box",
    "action_repeat": 8,
    "frame_size": 96,
    "frame_stack": 4,
    "pixel_centre": 128.0,
    "pixel_range": 128.0,
    "conv_channels": (16, 32, 64, 128, 256, 512),
    "conv_kernels": (5,) * 6,
    "conv_strides": (2, 2, 2, 4, 2, 2),
    "conv_padding": 2,
    "batch_norm": "frozen",
    "last_conv_relu": False,
    "hidden_sizes": (30,),
    "layer_norm": False,
    "initialiser": "uniform",
    "num_envs": 1,
    "num_steps": 32,
    "updates_per_step": 1.0,
    "learning_starts": 0,
    "minibatch_size": 100,
    # A tenth of the original's, at which the critics' 30 hidden units can all die.
    "learning_rate": 1e-4,
    "anneal_lr": False,
    "gamma": 0.99,
    "tau": 0.005,
    "n_step": 1,
    "exploration_noise": 1.0,
    "final_noise": 0.01,
    "buffer_size": 1_000_000,
    "beta_steps": 25_000,
    "total_steps": 1_000_000,
}
_DEEP_FILE = Original(
    Layout(
        [
            {f"convs/conv_{i}": f"encoder.{3 * i}" for i in range(6)}
            | {f"convs/norm_{i}": f"encoder.{3 * i + 2}" for i in range(5)}
            | {"dense_0": "linear.0", "policy": "linear.2"}
        ]
    ),
    {"batch_norm": "per-sample", "action_map": "doubled-steering"}
    # Its grey was never rounded. Colour frames are three times the size, so fewer are kept.
    | {"picture": "colour", "luma": True, "buffer_size": 300_000},
)

PRESETS = {
    "td3": Preset(
        RacingConfig,
        "TD3 with prioritized replay, on the input and shaping of racer-quick",
        _TD3 | _RACING,
        {"subprocess": _HOST},
        elsewhere=_TD3 | _ELSEWHERE,
    ),
    "ddpg": Preset(
        RacingConfig,
        "the same with one critic, no delay and no target noise",
        _DDPG | _RACING,
        {"subprocess": _HOST},
        elsewhere=_DDPG | _ELSEWHERE,
    ),
    "td3-deep": Preset(
        RacingConfig,
        "TD3 with six convolutions on whole frames; for a GPU",
        _TD3 | _DEEP,
        original=_DEEP_FILE,
    ),
    "ddpg-deep": Preset(RacingConfig, "DDPG with the same", _DDPG | _DEEP, original=_DEEP_FILE),
}
