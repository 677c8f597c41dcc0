"""Convolutions that stay fast on a CPU inside `lax.scan`."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: str, dtype: DTypeLike) -> jax.Array:
    """Convolve NHWC `x` with an HWIO `kernel`."""
    kh, kw = kernel.shape[:2]
    pads = jax.lax.padtype_to_pads(x.shape[1:3], (kh, kw), (stride, stride), padding)
    x = jnp.pad(x.astype(dtype), [(0, 0), *pads, (0, 0)])
    h, w = x.shape[1] - kh + 1, x.shape[2] - kw + 1
    taps = [x[:, i : i + h : stride, j : j + w : stride] for i in range(kh) for j in range(kw)]
    matrix = kernel.reshape(-1, kernel.shape[-1]).astype(dtype)
    return jnp.matmul(jnp.concatenate(taps, -1), matrix, preferred_element_type=jnp.float32)


class ConvStack(nn.Module):
    """VALID convolutions with ReLU, from uint8 [B, C, H, W] to [B, features]."""

    layers: tuple[tuple[int, int, int], ...]
    dtype: DTypeLike = jnp.float32
    centre: float = 0.0
    scale: float = 1 / 255

    @nn.compact
    def __call__(self, pictures: jax.Array) -> jax.Array:
        x = (pictures.transpose(0, 2, 3, 1).astype(jnp.float32) - self.centre) * self.scale
        init = nn.initializers.orthogonal(2**0.5)
        for i, (channels, size, stride) in enumerate(self.layers):
            layer = nn.Conv(
                channels, (size, size), stride, "VALID", kernel_init=init, name=f"conv_{i}"
            )
            x = nn.relu(layer(x))
        return x.reshape(len(x), -1)
