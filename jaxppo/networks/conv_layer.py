"""The description of one convolutional layer. It imports no JAX, so that settings can use it."""

from typing import NamedTuple


class ConvLayer(NamedTuple):
    """A square convolution, followed in turn by max-pooling, a leaky ReLU and BatchNorm.

    Attributes:
        channels: of the output.
        kernel: the side of the kernel.
        stride: the distance between the kernel's positions.
        padding: the number of zeros added on each side of the input.
        pool: the side and the stride of the max-pooling window; 1 is no pooling.
        slope: of the activation below zero; 0 is a ReLU, and 1 is no activation.
        norm: "none", or the statistics that `BatchNorm` uses: "frozen" or "per-sample".
    """

    channels: int
    kernel: int
    stride: int
    padding: int = 0
    pool: int = 1
    slope: float = 0.0
    norm: str = "none"

    @property
    def pads(self) -> list[tuple[int, int]]:
        """The padding as `lax` takes it: a (before, after) pair for each of height and width."""
        return [(self.padding, self.padding)] * 2

    def output_side(self, side: int) -> int:
        """The output's height or width, given the input's. Under 1, the input is too small."""
        positions = (side + 2 * self.padding - self.kernel) // self.stride + 1
        return positions // self.pool
