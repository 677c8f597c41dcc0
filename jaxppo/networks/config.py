"""The settings that describe a default network and its input, for any agent. No JAX here."""

import itertools
import math
from dataclasses import dataclass

from jaxppo import fields
from jaxppo.errors import UsageError
from jaxppo.fields import setting
from jaxppo.networks.conv_layer import ConvLayer
from jaxppo.types import Spec

MID_GREY = 128


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    hidden_sizes: tuple[int, ...] = setting((128, 128, 128), "widths of the dense layers", low=1)
    layer_norm: bool = setting(True, "LayerNorm after each dense layer")
    leaky_slope: float = setting(0.0, "the slope of ReLU below 0", low=0, high=1)
    initialiser: str = setting(
        "orthogonal", "uniform is PyTorch's default", choices=("orthogonal", "uniform")
    )
    conv_channels: tuple[int, ...] = setting((32, 64, 64), "convolutions, for pictures", low=1)
    conv_kernels: tuple[int, ...] = setting((8, 4, 3), "their kernel sizes", low=1)
    conv_strides: tuple[int, ...] = setting((4, 2, 1), "their strides", low=1)
    conv_padding: int = setting(0, "zeros around the input of each", low=0, high=32)
    conv_pool: int = setting(1, "the side of a max-pool after each", low=1, high=4)
    last_conv_relu: bool = setting(True, "false leaves the last convolution linear")
    batch_norm: str = setting(
        "none",
        "between convolutions; frozen statistics are refreshed between iterations",
        choices=("none", "frozen", "per-sample"),
    )
    latent_size: int = setting(0, "make the convolutions an encoder with this many outputs", low=0)
    train_encoder: bool = setting(False, "otherwise that encoder is frozen")
    pixel_centre: float = setting(0.0, "subtracted from plain pixels", low=0, high=255)
    pixel_range: float = setting(255.0, "pixel values are divided by this", low=1e-3)
    pixels: str = setting(
        "plain",
        "centred subtracts the mean of the first rollout's last pictures; motion also turns the "
        "older frames of the stack into differences",
        choices=("plain", "centred", "motion"),
    )
    luma: bool = setting(False, "mix colour pictures to grey in the network, without rounding")
    norm_obs: bool = setting(False, "standardise vector observations by their running moments")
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
        if self.train_encoder and not self.latent_size:
            raise UsageError("--train-encoder needs an encoder: give --latent-size")
        if self.latent_size and (self.pixels != "plain" or self.batch_norm == "frozen"):
            raise UsageError("an encoder takes plain --pixels, and has no frozen --batch-norm")

    @property
    def frozen_encoder(self) -> bool:
        return self.latent_size > 0 and not self.train_encoder

    @property
    def conv_layers(self) -> tuple[ConvLayer, ...]:
        sizes = zip(self.conv_channels, self.conv_kernels, self.conv_strides, strict=True)
        rest = self.conv_padding, self.conv_pool, self.leaky_slope, self.batch_norm
        layers = [ConvLayer(channels, kernel, stride, *rest) for channels, kernel, stride in sizes]
        slope = self.leaky_slope if self.last_conv_relu else 1.0
        return (*layers[:-1], *(last._replace(slope=slope, norm="none") for last in layers[-1:]))

    def shapes(self, spec: Spec) -> list[tuple[int, ...]]:
        """The observation's, and what each convolution makes of it. A misfit is refused."""
        shapes = [spec.observation_shape]
        if not spec.is_picture:
            if self.latent_size or self.luma:
                raise UsageError("--latent-size and --luma need pictures, not vectors")
            return shapes
        if spec.frame_shape[2] <= 4 < spec.frame_shape[0]:
            raise UsageError(f"pictures must have their channels first, unlike {spec.frame_shape}")
        if self.luma and (spec.frame_shape[0] != 3 or not self.conv_channels):
            raise UsageError("--luma needs colour pictures and a convolution")
        if self.norm_obs:
            raise UsageError("--norm-obs is for vectors; for pictures use --pixels centred")
        for layer in self.conv_layers:
            shapes.append((layer.channels, *map(layer.output_side, shapes[-1][1:])))
            if min(shapes[-1]) < 1:
                raise UsageError(
                    f"pictures of {spec.frame_shape[1]}x{spec.frame_shape[2]} are too small for "
                    f"--conv-kernels {self.conv_kernels} with --conv-strides {self.conv_strides}"
                )
        return shapes

    def layers_text(self, spec: Spec) -> str:
        convs = self.conv_layers if spec.is_picture else ()
        parts = [f"conv {layer.channels}k{layer.kernel}s{layer.stride}" for layer in convs]
        if self.latent_size:
            parts.append(f"{'frozen ' * self.frozen_encoder}latent {self.latent_size}")
        return ", ".join([*parts, *(f"dense {size}" for size in self.hidden_sizes)])

    def network_bytes(self, spec: Spec, batch: int) -> float:
        """About what one network takes to train on `batch` observations at once."""
        shapes = self.shapes(spec)
        kernels = zip(self.conv_kernels, shapes, shapes[1:], strict=False)
        weights = sum(size * size * inputs[0] * outputs[0] for size, inputs, outputs in kernels)
        widths = [math.prod(shapes[-1]), *self.hidden_sizes]
        weights += sum(map(math.prod, itertools.pairwise(widths)))
        activations = sum(map(math.prod, shapes)) + sum(self.hidden_sizes)
        # float32 values, their gradients and one temporary; weights have Adam's moments and copies.
        return 12 * activations * batch + 32 * weights
