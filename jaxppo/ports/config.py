"""The settings that the ported systems' networks need beyond the default networks' own."""

from dataclasses import dataclass

from jaxppo.errors import UsageError
from jaxppo.fields import Needs, setting
from jaxppo.networks.config import OUR_CONVOLUTIONS, OUR_NETWORK, NetworkConfig
from jaxppo.networks.conv_layer import ConvLayer
from jaxppo.specs import ArraySpec, Spec


@dataclass(frozen=True, kw_only=True)
class PortedNetworkConfig(NetworkConfig):
    """Further settings of a network. At their defaults, it is the default network."""

    leaky_slope: float = setting(
        0.0,
        "the slope of the ReLUs below 0",
        low=0,
        high=1,
        affects_weights=True,
        needs=OUR_NETWORK,
    )
    initialiser: str = setting(
        "orthogonal",
        "how weights are drawn at the start; uniform is PyTorch's default",
        choices=("orthogonal", "uniform"),
        needs=OUR_NETWORK,
    )
    last_conv_relu: bool = setting(
        True, "put a ReLU after the last convolution", affects_weights=True, needs=OUR_CONVOLUTIONS
    )
    batch_norm: str = setting(
        "none",
        "BatchNorm between convolutions; frozen statistics are refreshed between iterations, and "
        "per-sample ones are each picture's own",
        choices=("none", "frozen", "per-sample"),
        affects_weights=True,
        needs=OUR_CONVOLUTIONS,
    )
    latent_size: int = setting(
        0, "make the convolutions an encoder with this many outputs; 0 is no encoder", low=0
    )
    train_encoder: bool = setting(False, "train the encoder too, which is otherwise frozen")
    pixel_centre: float = setting(
        0.0,
        "the network subtracts this from pixel values",
        low=0,
        high=255,
        affects_weights=True,
        needs=Needs(
            lambda run: run.spec.has_pictures and run.pixels == "plain",
            "but on pictures, with --pixels plain",
        ),
    )
    luma: bool = setting(
        False, "mix colour pictures to grey in the network, without rounding", affects_weights=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.train_encoder and not self.latent_size:
            raise UsageError("--train-encoder needs an encoder: give --latent-size")
        if self.latent_size and (
            self.pixels != "plain" or self.norm_obs or self.batch_norm == "frozen"
        ):
            raise UsageError(
                "an encoder takes --pixels plain and --norm-obs false, and no frozen --batch-norm"
            )

    @property
    def frozen_encoder(self) -> bool:
        """Whether observations go through an encoder that is not trained."""
        return self.latent_size > 0 and not self.train_encoder

    @property
    def conv_layers(self) -> tuple[ConvLayer, ...]:
        """The convolutions that a picture goes through, with BatchNorm between them."""
        layers = [
            layer._replace(slope=self.leaky_slope, norm=self.batch_norm)
            for layer in super().conv_layers
        ]
        if layers:
            slope = self.leaky_slope if self.last_conv_relu else 1.0
            layers[-1] = layers[-1]._replace(slope=slope, norm="none")
        return tuple(layers)

    def check_torso(self, spec: Spec) -> None:
        """Raise a `UsageError` unless the torso fits these environments' observations."""
        if self.latent_size or self.luma:
            if not (isinstance(spec.frame, ArraySpec) and spec.frame.is_picture):
                raise UsageError("--latent-size and --luma need pictures, not vectors")
            if self.luma and (spec.frame_shape[0] != 3 or not self.conv_channels):
                raise UsageError("--luma needs colour pictures and a convolution")
        super().check_torso(spec)

    def describe_torso(self, spec: Spec) -> list[str]:
        """Return a few words on each layer of the torso, an encoder's last among them."""
        latent = f"{'frozen latent' if self.frozen_encoder else 'latent'} {self.latent_size}"
        return super().describe_torso(spec) + ([latent] if self.latent_size else [])
