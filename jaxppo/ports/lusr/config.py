"""The settings of an encoder's pre-training."""

from dataclasses import dataclass

from jaxppo import fields
from jaxppo.fields import inherited, setting
from jaxppo.networks.config import NetworkConfig


@dataclass(frozen=True)
class PretrainingConfig:
    """The length of the pre-training, its batches, and the weights of the terms of its loss."""

    seed: int = setting(0, "the seed of the weights, the batches and the simulator's tracks", low=0)
    updates: int = setting(3000, "the steps of Adam to take, rounded up to tens", low=1)
    learning_rate: float = setting(1e-3, "Adam's step size at the start", low=0)
    anneal_lr: bool = setting(True, "lower the learning rate linearly to 0")
    images_per_domain: int = setting(10, "the frames of each domain in a batch", low=1, high=4096)
    frames_per_domain: int = setting(
        4000, "the frames of each domain that the simulator draws", low=1, high=10**6
    )
    kl_coef: float = setting(1.0, "the weight of the KL, over the number of pixel values", low=0)
    cycle_coef: float = setting(0.05, "the weight of the reverse cycle's loss", low=0)
    colour_jitter: float = setting(
        0.3, "how much each batch varies each domain's contrast and tint", low=0, high=1
    )
    latent_size: int = setting(16, "the numbers that stand for a frame's content", low=1, high=4096)
    precision: str = inherited(NetworkConfig, "precision", "auto")

    def __post_init__(self) -> None:
        fields.check(self)
