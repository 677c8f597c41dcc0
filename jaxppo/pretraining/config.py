"""The settings of an encoder's pre-training. No JAX here."""

from dataclasses import dataclass

from jaxppo import fields
from jaxppo.fields import inherited, setting
from jaxppo.networks.config import NetworkConfig


@dataclass(frozen=True)
class Config:
    seed: int = setting(0, "of the weights, the batches and the simulator's tracks", low=0)
    updates: int = setting(3000, "steps of Adam, rounded up to tens", low=1)
    learning_rate: float = setting(1e-3, "Adam's step size at the start", low=0)
    anneal_lr: bool = setting(True, "lower the learning rate linearly to 0")
    images_per_domain: int = setting(10, "in each batch", low=1, high=4096)
    frames_per_domain: int = setting(4000, "that the simulator draws", low=1, high=10**6)
    kl_coef: float = setting(1.0, "weight of the KL, over the number of pixel values", low=0)
    cycle_coef: float = setting(0.05, "weight of the reverse cycle's loss", low=0)
    colour_jitter: float = setting(
        0.3, "how much each batch varies each domain's contrast and tint", low=0, high=1
    )
    latent_size: int = setting(16, "numbers for a frame's content", low=1, high=4096)
    precision: str = inherited(NetworkConfig, "precision", "auto")

    def __post_init__(self) -> None:
        fields.check(self)
