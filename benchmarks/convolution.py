"""Time one training minibatch of a convolutional network: gradient, clipping and Adam.

Run `python -m benchmarks.convolution`. It compares `ConvStack` and `Dense` with plain Flax, whose
convolution on a CPU is far slower inside `lax.scan` than outside.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike

from benchmarks import output, timing
from jaxppo.hardware import compiling, devices
from jaxppo.networks.conv import ConvStack
from jaxppo.networks.dense import Dense


class Shape(NamedTuple):
    picture: tuple[int, int, int]
    layers: tuple[tuple[int, int, int], ...]
    hidden: int


SHAPES = {
    "nature": Shape((4, 84, 84), ((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512),
    "small": Shape((4, 42, 42), ((16, 6, 3), (32, 4, 2)), 256),
    "colour": Shape((3, 48, 48), ((16, 4, 4), (32, 3, 2)), 256),
}
OUTPUTS = 7


class Ours(nn.Module):
    shape: Shape
    dtype: DTypeLike

    @nn.compact
    def __call__(self, pictures: jax.Array) -> jax.Array:
        x = ConvStack(self.shape.layers, self.dtype)(pictures)
        return Dense(OUTPUTS)(nn.relu(Dense(self.shape.hidden, self.dtype)(x)))


class Plain(nn.Module):
    """As other JAX trainers write it."""

    shape: Shape
    outputs: int = OUTPUTS

    @nn.compact
    def __call__(self, pictures: jax.Array) -> jax.Array:
        x = pictures.transpose(0, 2, 3, 1) / 255
        for channels, size, stride in self.shape.layers:
            x = nn.relu(nn.Conv(channels, (size, size), stride, "VALID")(x))
        x = nn.relu(nn.Dense(self.shape.hidden)(x.reshape(len(x), -1)))
        return nn.Dense(self.outputs)(x)


def trainer(network: nn.Module, scan: bool) -> tuple[Callable, Callable]:
    """Functions that make a training state, and that train it on a stack of minibatches."""
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(1e-5))

    def init(pictures: jax.Array) -> Any:
        params = network.init(jax.random.key(0), pictures)
        return params, optimizer.init(params)

    def loss(params: Any, pictures: jax.Array) -> jax.Array:
        outputs: Any = network.apply(params, pictures)
        return jnp.square(outputs - 1).mean()

    def step(state: Any, pictures: jax.Array) -> tuple[Any, None]:
        params, moments = state
        updates, moments = optimizer.update(jax.grad(loss)(params, pictures), moments)
        return (optax.apply_updates(params, updates), moments), None

    def train(state: Any, minibatches: jax.Array) -> Any:
        if scan:
            return jax.lax.scan(step, state, minibatches)[0]
        for pictures in minibatches:
            state, _ = step(state, pictures)
        return state

    return init, train


def milliseconds(network: nn.Module, minibatches: jax.Array, scan: bool, options: dict) -> float:
    """The median time per minibatch, over about two seconds after a warm-up."""
    init, train = trainer(network, scan)
    train = jax.jit(train, donate_argnums=0, compiler_options=options)
    state = jax.jit(init)(minibatches[0])

    def run() -> Any:
        nonlocal state
        state = train(state, minibatches)
        return state

    return 1000 * timing.median(run, 2) / len(minibatches)


def main() -> None:
    parser = output.parser(__doc__)
    parser.add_argument("--network", choices=SHAPES, default="nature")
    parser.add_argument("--batch", type=int, default=256, help="pictures in a minibatch")
    args = parser.parse_args()
    shape = SHAPES[args.network]
    size = (16, args.batch, *shape.picture)
    minibatches = jnp.asarray(np.random.default_rng(0).integers(0, 256, size, np.uint8))
    tuned = compiling.cpu_options() if devices.on_cpu() else {}
    # Name, network, minibatches per call, whether in a scan, compiler options.
    cases = [
        ("jaxppo, bfloat16", Ours(shape, jnp.bfloat16), 16, True, tuned),
        ("jaxppo, float32", Ours(shape, jnp.float32), 16, True, tuned),
        ("jaxppo, bfloat16, default compiler options", Ours(shape, jnp.bfloat16), 16, True, {}),
        ("nn.Conv, outside a scan", Plain(shape), 1, False, tuned),
        ("nn.Conv, inside a scan", Plain(shape), 2, True, tuned),
    ]
    rows = [
        {"layers": name, "ms": milliseconds(network, minibatches[:count], scan, options)}
        for name, network, count, scan, options in cases
    ]
    output.publish(args.out / "convolution.json", rows, network=args.network, batch=args.batch)


if __name__ == "__main__":
    main()
