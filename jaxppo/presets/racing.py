"""Presets of PPO for CarRacing."""

from jaxppo.presets.preset import Preset

# Steps are dear on the host, so updates come more often and use each step more.
_HOST = {
    "num_envs": 16,
    "num_steps": 128,
    "minibatch_size": 256,
    "update_epochs": 6,
    "learning_rate": 1e-3,
    "total_steps": 250_000,
}

PRESETS = {
    "racer": Preset(
        "car-racing",
        "CarRacing from a small picture, with the dashboard reader and shaping",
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
        "car-racing",
        "racer, as short as it can be",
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
        "car-racing",
        "racer, for the highest score",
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
        "car-racing",
        "CarRacing with neither aid: a CNN on stacked frames, and the raw reward",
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
}
