"""Presets of PPO for CarRacing."""

from jaxppo.envs.car_racing.config import RacingConfig
from jaxppo.presets.preset import Original, Preset
from jaxppo.runs.pytorch import ENCODER, UNUSED_HEADS, Layout

# Steps are dear on the host, so updates come more often and use each step more.
_HOST = {
    "num_envs": 16,
    "num_steps": 128,
    "minibatch_size": 256,
    "update_epochs": 6,
    "learning_rate": 1e-3,
    "total_steps": 250_000,
}

# What the PyTorch systems share: the game as it is, on all three of its controls.
_PLAIN = {
    "dashboard_reader": False,
    "shaping": False,
    "reward_scale": 1.0,
    "action_map": "box",
    "layer_norm": False,
    "separate_critic": True,
    "advantage_norm": "batch",
    "anneal_lr": False,
    "update_epochs": 10,
    "clip_coef": 0.1,
    "gamma": 0.99,
    "total_steps": 2_000_000,
}
_GAUSSIAN = {f"convs/conv_{i}": f"conv.{3 * i}" for i in range(3)}
_GAUSSIAN |= {"convs/norm_0": "conv.2", "convs/norm_1": "conv.5", "dense_0": "fc.0"}
_GAUSSIAN_FILE = Layout(
    [
        {ours: f"actor.{theirs}" for ours, theirs in _GAUSSIAN.items()}
        | {f"critic/{ours}": f"critic.{theirs}" for ours, theirs in _GAUSSIAN.items()}
        | {"policy": "actor.mu_head actor.log_std_head", "critic/value": "critic.fc.2"}
    ]
)
_LATENT_FILE = Layout(
    [
        {f"encoder/{ours}": f"main.{theirs}" for ours, theirs in ENCODER.items()}
        | {"dense_0": "actor.0", "dense_1": "actor.2", "policy": "alpha_head.0 beta_head.0"}
        | {"critic/dense_0": "critic.0", "critic/dense_1": "critic.2", "critic/value": "critic.4"}
    ],
    UNUSED_HEADS,
)

PRESETS = {
    "racer": Preset(
        RacingConfig,
        "a small picture, the dashboard reader and shaping",
        {
            "total_steps": 4_000_000,
            "gamma": 0.985,
            "gae_lambda": 0.94,
            "num_envs": 256,
            "minibatch_size": 1024,
            "update_epochs": 2,
        },
        {"subprocess": _HOST | {"gamma": 0.98, "gae_lambda": 0.92}},
    ),
    "racer-quick": Preset(
        RacingConfig,
        "the same, as short as it can be",
        {
            "total_steps": 450_000,
            "gamma": 0.985,
            "frame_size": 16,
            "hidden_sizes": (128, 128),
            "learning_rate": 2e-3,
        },
        {"subprocess": _HOST},
    ),
    "racer-best": Preset(
        RacingConfig,
        "the same, for the highest score",
        {
            "total_steps": 20_000_000,
            "num_envs": 512,
            "minibatch_size": 2048,
            "update_epochs": 2,
            "learning_rate": 1e-3,
            "ent_coef": 0.002,
            "frame_size": 32,
            "hidden_sizes": (256, 128, 128),
            "gas_bias": 0.7,
            "grass_penalty": 0.3,
        },
        {"subprocess": _HOST},
    ),
    "racer-cnn": Preset(
        RacingConfig,
        "no aids: a CNN on stacked frames, and the raw reward",
        {
            "dashboard_reader": False,
            "shaping": False,
            "frame_size": 48,
            "frame_stack": 2,
            "conv_channels": (16, 32),
            "conv_kernels": (4, 3),
            "conv_strides": (4, 2),
            "hidden_sizes": (256,),
            "pixels": "centred",
            "pixel_range": 32.0,
        },
        {
            "subprocess": _HOST,
            "envpool": _HOST | {"num_envs": 32, "total_steps": 600_000},
            # The raw reward pays for cutting corners. A long run finds that out, and spins, unless
            # it looks further ahead and has gentler controls.
            "jax": {
                "total_steps": 8_400_000,
                "update_epochs": 2,
                "learning_rate": 1e-3,
                "gamma": 0.99,
                "ent_coef": 0.01,
                "steering_range": 0.4,
                "brake_range": 0.4,
                "gas_bias": 0.0,
                "frame_size": 32,
                "conv_channels": (8, 16),
                "conv_strides": (2, 2),
            },
        },
    ),
    "racer-gaussian": Preset(
        RacingConfig,
        "separate Nature CNNs with BatchNorm, a Gaussian, and bonuses for speed and road",
        _PLAIN
        | {
            "action_repeat": 1,
            "frame_size": 84,
            "frame_stack": 4,
            "speed_bonus": 0.002,
            "road_bonus": 0.1,
            "off_road_penalty": 0.5,
            "lap_bonus": 100.0,
            "hidden_sizes": (512,),
            "leaky_slope": 0.2,
            "batch_norm": "frozen",
            "distribution": "gaussian",
            "state_std": True,
            "tanh_mean": True,
            "clip_separately": True,
            "num_envs": 4,
            "num_steps": 1024,
            "minibatch_size": 256,
            "gae_lambda": 0.98,
            "ent_coef": 0.005,
            "vf_coef": 1.5,
            "learning_rate": 3e-4,
            "eval_steps": 40_960,
            "eval_episodes": 5,
        },
        original=Original(
            _GAUSSIAN_FILE,
            {"batch_norm": "per-sample", "action_map": "unscaled"}
            | {"picture": "colour", "luma": True},
        ),
    ),
    "racer-latent": Preset(
        RacingConfig,
        "a Beta policy on the 16 outputs of a pre-trained encoder",
        _PLAIN
        | {
            "picture": "scene",
            "frame_size": 64,
            "least_reward": -0.1,
            "conv_channels": (32, 64, 128, 256),
            "conv_kernels": (4, 4, 4, 4),
            "conv_strides": (2, 2, 2, 2),
            "latent_size": 16,
            "hidden_sizes": (400, 300),
            "initialiser": "uniform",
            "num_envs": 2,
            "num_steps": 1000,
            "minibatch_size": 200,
            "gae_lambda": 1.0,
            "ent_coef": 0.0,
            "clip_vloss": True,
            "value_clip": 1000.0,
            "learning_rate": 2e-4,
            "adam_epsilon": 1e-8,
            "max_grad_norm": 0.1,
        },
        original=Original(_LATENT_FILE, {}),
    ),
}
