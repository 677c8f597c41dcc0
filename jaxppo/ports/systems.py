"""The recipes of the PyTorch systems, and the layouts of the files that they save."""

from typing import NamedTuple

from jaxppo.agents.td3.config import AS_DDPG
from jaxppo.envs.atari.config import STICKY
from jaxppo.fields import Values


class Recipe(NamedTuple):
    """A system's observations, networks and settings, with its bugs corrected. It is a preset."""

    family: str
    about: str
    settings: Values


class Layout(NamedTuple):
    """Where each of our layers is in a system's files."""

    # For each file, our layers and their names there. Two names are the two halves of a head.
    files: list[dict[str, str]]
    # Our layers that read the output of convolutions, which PyTorch flattens in another order.
    after_convolutions: tuple[str, ...]
    unused: tuple[str, ...] = ()  # layers in the files that we have no need of


class SavedModels(NamedTuple):
    """What is needed to convert a system's trained models."""

    layout: Layout
    settings: Values  # what they really played with, where the recipe corrects that


# What the PPO systems for CarRacing share: the game as it is, on all three of its controls.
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
_DEEP = {
    "agent": "td3",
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

RECIPES = {
    "racer-gaussian": Recipe(
        "car-racing",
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
    ),
    "racer-latent": Recipe(
        "car-racing",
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
    ),
    "td3-deep": Recipe("car-racing", "TD3 with six convolutions on whole frames; for a GPU", _DEEP),
    "ddpg-deep": Recipe("car-racing", "DDPG with the networks of td3-deep", _DEEP | AS_DDPG),
    "atari-lenet": Recipe(
        "atari",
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
    ),
}


def _within(ours: str, theirs: str, layers: dict[str, str]) -> dict[str, str]:
    """Put a prefix before each of our layers' names, and another before each of theirs."""
    return {ours + name: theirs + source for name, source in layers.items()}


_FIRST_DENSE = "hidden/dense_0", "critic/hidden/dense_0"

_NATURE = {f"torso/conv_{i}": f"conv.{2 * i}" for i in range(3)}
_NATURE |= {"hidden/dense_0": "conv.7", "policy/dense": "policy", "value": "value"}

_LENET = {f"torso/conv_{i}": f"conv{i + 1}" for i in range(3)}
_LENET |= {"hidden/dense_0": "fc1", "hidden/dense_1": "fc2"}
_LENET_FILES = [_LENET | {"policy/dense": "fc3"}, _within("critic/", "", _LENET | {"value": "fc3"})]

_GAUSSIAN = {f"torso/conv_{i}": f"conv.{3 * i}" for i in range(3)}
_GAUSSIAN |= {"torso/norm_0": "conv.2", "torso/norm_1": "conv.5", "hidden/dense_0": "fc.0"}
_GAUSSIAN_FILE = _within("", "actor.", _GAUSSIAN)
_GAUSSIAN_FILE |= {"policy/dense": "actor.mu_head actor.log_std_head"}
_GAUSSIAN_FILE |= _within("critic/", "critic.", _GAUSSIAN | {"value": "fc.2"})

_ENCODER = {f"convs/conv_{i}": f"main.{2 * i}" for i in range(4)} | {"latent": "linear_mu"}
_UNUSED_HEADS = "linear_logsigma", "linear_classcode"
ENCODER_LAYOUT = Layout([_ENCODER], after_convolutions=("latent",), unused=_UNUSED_HEADS)

_LATENT_FILE = _within("encoder/", "main.", _ENCODER)
_LATENT_FILE |= {"hidden/dense_0": "actor.0", "hidden/dense_1": "actor.2"}
_LATENT_FILE |= {"policy/dense": "alpha_head.0 beta_head.0"}
_LATENT_FILE |= _within(
    "critic/", "critic.", {"hidden/dense_0": "0", "hidden/dense_1": "2", "value": "4"}
)

_DEEP_FILE = {f"torso/conv_{i}": f"encoder.{3 * i}" for i in range(6)}
_DEEP_FILE |= {f"torso/norm_{i}": f"encoder.{3 * i + 2}" for i in range(5)}
_DEEP_FILE |= {"hidden/dense_0": "linear.0", "policy": "linear.2"}

# Two systems never rounded their grey, and left BatchNorm in training mode on single pictures.
_AS_PLAYED = {"batch_norm": "per-sample", "picture": "colour", "luma": True}
_DEEP_MODELS = SavedModels(
    Layout([_DEEP_FILE], _FIRST_DENSE),
    # Colour frames are three times the size, so fewer are kept.
    _AS_PLAYED | {"action_map": "doubled-steering", "buffer_size": 300_000},
)

# By the name of the preset that stands for the system.
SAVED_MODELS = {
    "atari": SavedModels(Layout([_NATURE], _FIRST_DENSE), {"sticky_actions": STICKY}),
    "atari-lenet": SavedModels(
        Layout(_LENET_FILES, _FIRST_DENSE), {"pixel_range": 1.0, "crop_screen": True}
    ),
    "racer-gaussian": SavedModels(
        Layout([_GAUSSIAN_FILE], _FIRST_DENSE), _AS_PLAYED | {"action_map": "unscaled"}
    ),
    "racer-latent": SavedModels(Layout([_LATENT_FILE], ("encoder/latent",), _UNUSED_HEADS), {}),
    "td3-deep": _DEEP_MODELS,
    "ddpg-deep": _DEEP_MODELS,
}
