"""PPO's settings, and the default network that they describe. Names follow CleanRL's."""

from dataclasses import dataclass

from jaxppo import fields
from jaxppo.errors import UsageError
from jaxppo.fields import setting
from jaxppo.types import Spec

# Beyond this the shuffle has too few random bits.
MAX_BATCH = 2**24


@dataclass(frozen=True)
class Config:
    """The defaults suit `envs.make("CarRacing-v3")`."""

    num_steps: int = setting(32, "steps of each environment between updates", low=1)
    minibatch_size: int = setting(512, "must divide num-envs x num-steps", low=1)
    update_epochs: int = setting(3, "passes over each rollout", low=1)
    learning_rate: float = setting(1.5e-3, "Adam's step size at the start", low=0)
    anneal_lr: bool = setting(True, "lower the learning rate linearly to 0 over the run")
    gamma: float = setting(0.98, "discount per step", low=0, high=1)
    gae_lambda: float = setting(0.92, "lambda of the advantage estimate", low=0, high=1)
    clip_coef: float = setting(0.2, "how far the probability ratio may move from 1", low=0)
    clip_vloss: bool = setting(False, "clip the value loss by clip-coef too")
    ent_coef: float = setting(0.003, "weight of the entropy bonus", low=0)
    vf_coef: float = setting(2.0, "weight of the value loss, half the squared error", low=0)
    max_grad_norm: float = setting(0.5, "the gradient is cut down to this length", low=1e-9)
    distribution: str = setting(
        "auto",
        "auto is categorical for discrete actions and beta for continuous ones",
        choices=("auto", "categorical", "gaussian", "beta"),
    )
    hidden_sizes: tuple[int, ...] = setting((128, 128, 128), "widths of the dense layers", low=1)
    layer_norm: bool = setting(True, "LayerNorm after each dense layer")
    conv_channels: tuple[int, ...] = setting((32, 64, 64), "convolutions, for pictures", low=1)
    conv_kernels: tuple[int, ...] = setting((8, 4, 3), "their kernel sizes", low=1)
    conv_strides: tuple[int, ...] = setting((4, 2, 1), "their strides", low=1)
    pixel_range: float = setting(255.0, "pixel values are divided by this", low=1e-3)
    pixels: str = setting(
        "plain",
        "centred subtracts the first rollout's mean picture; motion also turns the older frames "
        "of the stack into differences",
        choices=("plain", "centred", "motion"),
    )
    precision: str = setting(
        "auto",
        "of matrix products; auto is bfloat16 where the hardware is faster for it",
        choices=("auto", "float32", "bfloat16"),
    )

    def __post_init__(self) -> None:
        fields.check(self)
        counts = [len(self.conv_channels), len(self.conv_kernels), len(self.conv_strides)]
        if len(set(counts)) > 1:
            names = "--conv-channels, --conv-kernels and --conv-strides"
            raise UsageError(f"{names} need one entry for each layer, but have {counts}")

    def distribution_for(self, spec: Spec) -> str:
        if self.distribution == "auto":
            return "categorical" if spec.discrete else "beta"
        if spec.discrete != (self.distribution == "categorical"):
            actions = "discrete" if spec.discrete else "continuous"
            raise UsageError(f"--distribution {self.distribution} does not fit {actions} actions")
        return self.distribution

    def conv_layers_for(self, spec: Spec) -> tuple[tuple[int, int, int], ...]:
        """(channels, kernel, stride) for each layer; none if the observation is a vector."""
        if not spec.is_picture:
            return ()
        if spec.frame_shape[2] <= 4 < spec.frame_shape[0]:
            raise UsageError(f"pictures must have their channels first, unlike {spec.frame_shape}")
        size = min(spec.frame_shape[1:])
        for kernel, stride in zip(self.conv_kernels, self.conv_strides, strict=True):
            if kernel > size:
                raise UsageError(
                    f"pictures of {spec.frame_shape[1]}x{spec.frame_shape[2]} are too small for "
                    f"--conv-kernels {self.conv_kernels} with --conv-strides {self.conv_strides}"
                )
            size = (size - kernel) // stride + 1
        return tuple(zip(self.conv_channels, self.conv_kernels, self.conv_strides, strict=True))


def count_minibatches(num_envs: int, num_steps: int, minibatch_size: int) -> int:
    if num_envs * num_steps > MAX_BATCH:
        raise UsageError(
            f"a batch of {num_envs:,} environments x {num_steps:,} steps is over the limit of "
            f"{MAX_BATCH:,} steps"
        )
    count, remainder = divmod(num_envs * num_steps, minibatch_size)
    if remainder:
        raise UsageError(
            f"--minibatch-size {minibatch_size} does not divide the batch of {num_envs * num_steps}"
            f" steps ({num_envs} environments x {num_steps} steps)"
        )
    return count
