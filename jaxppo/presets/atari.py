"""Presets for Atari."""

from jaxppo.envs.atari.config import STICKY, AtariConfig
from jaxppo.presets.preset import Original, Preset
from jaxppo.runs.pytorch import Layout

_NATURE_FILE = Layout(
    [
        {f"convs/conv_{i}": f"conv.{2 * i}" for i in range(3)}
        | {"dense_0": "conv.7", "policy": "policy", "value": "value"}
    ]
)
_LENET = {f"convs/conv_{i}": f"conv{i + 1}" for i in range(3)}
_LENET |= {"dense_0": "fc1", "dense_1": "fc2"}
_LENET_FILES = Layout(
    [
        _LENET | {"policy": "fc3"},
        {f"critic/{ours}": theirs for ours, theirs in (_LENET | {"value": "fc3"}).items()},
    ]
)

PRESETS = {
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
            "vf_coef": 0.5,
            "hidden_sizes": (512,),
            "layer_norm": False,
        },
        original=Original(_NATURE_FILE, {"sticky_actions": STICKY}),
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
            "ent_coef": 0.01,
            "conv_channels": (16, 32),
            "conv_kernels": (6, 4),
            "conv_strides": (3, 2),
            "hidden_sizes": (256,),
            "pixels": "motion",
            "pixel_range": 16.0,
        },
    ),
    "atari-lenet": Preset(
        AtariConfig,
        "small separate networks with max-pooling, on whole games and raw rewards",
        {
            "total_steps": 3_600_000,
            "episodic_life": False,
            "clip_rewards": False,
            "conv_channels": (6, 16, 32),
            "conv_kernels": (5, 3, 3),
            "conv_strides": (1, 1, 1),
            "conv_pool": 2,
            "hidden_sizes": (120, 84),
            "layer_norm": False,
            "initialiser": "uniform",
            "separate_critic": True,
            "clip_separately": True,
            "num_envs": 12,
            "num_steps": 200,
            "update_epochs": 4,
            "minibatch_size": 600,
            "ent_coef": 0.03,
            "gamma": 0.99,
            "gae_lambda": 0.95,
            "advantage_norm": "batch",
            "monte_carlo_values": True,
            "learning_rate": 2.5e-4,
            "anneal_lr": False,
            "adam_epsilon": 1e-8,
            "max_grad_norm": 5.0,
        },
        original=Original(_LENET_FILES, {"pixel_range": 1.0}),
    ),
}
