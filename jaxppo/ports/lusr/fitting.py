"""Fitting the VAE, and what is kept of it: the encoder, and a picture of what it has learnt."""

import io
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax import Array, lax

from jaxppo.errors import RunError
from jaxppo.hardware import compiling
from jaxppo.ports.lusr.frames import Frames
from jaxppo.ports.lusr.vae import Vae
from jaxppo.types import Metrics, Params

# Updates in one call. A CPU maps fresh memory for each call, which costs half as much as an update.
AT_ONCE = 10


class Fitted(NamedTuple):
    """How far the fitting has come. The weights are valid until it goes on."""

    params: Params
    updates: int
    error: float  # the root mean square error of the latest reconstructions, in grey levels


def count_updates(vae: Vae) -> int:
    """Return how many updates `fit` makes in all."""
    return -(-vae.config.updates // AT_ONCE) * AT_ONCE


def fit(key: Array, vae: Vae, frames: Frames) -> Iterator[Fitted]:
    """Train the VAE on each domain's frames, and yield after every few updates."""
    config, generator = vae.config, np.random.default_rng(vae.config.seed)
    last_rate = 0 if config.anneal_lr else config.learning_rate
    optimizer = optax.adam(optax.linear_schedule(config.learning_rate, last_rate, config.updates))
    init_key, loss_key = jax.random.split(key)

    def update(learner: tuple, inputs: tuple[Array, Array]) -> tuple[tuple, Metrics]:
        (params, opt_state), (i, batch) = learner, inputs
        gradient = jax.grad(vae.loss, has_aux=True)
        grads, terms = gradient(params, jax.random.fold_in(loss_key, i), batch)
        steps, opt_state = optimizer.update(grads, opt_state)
        return (optax.apply_updates(params, steps), opt_state), terms

    updates = compiling.jit(partial(lax.scan, update), donate_argnums=0)
    params = jax.jit(vae.init)(init_key, next(iter(frames.values()))[:1])
    opt_state, size = jax.jit(optimizer.init)(params), (AT_ONCE, config.images_per_domain)
    for done in range(AT_ONCE, count_updates(vae) + 1, AT_ONCE):
        batches = np.stack([generator.choice(x, size) for x in frames.values()], axis=1)
        inputs = np.arange(done - AT_ONCE, done), batches
        (params, opt_state), terms = updates((params, opt_state), inputs)
        terms = jax.device_get(terms)
        if not np.isfinite(list(terms.values())).all():
            raise RunError(f"the loss was not finite by update {done:,}; lower --learning-rate")
        yield Fitted(params, done, error=255 * terms["error"].mean() ** 0.5)


def encoder_of(vae: Vae, params: Params, frames: Frames) -> Params:
    """Return the weights of the encoder that a policy uses.

    The reverse cycle shrinks the content, which would slow a policy's learning. So the last layer
    is changed to give it a mean of 0 and an overall spread of 1.
    """
    sample = np.concatenate([x[:: -(-len(x) // 64)] for x in frames.values()])
    content = np.asarray(jax.jit(vae.encode)(params, sample).mean)
    mean, spread = content.mean(0), max(content.var(0).mean() ** 0.5, 1e-6)
    layers = params["encoder"]["params"]
    kernel, bias = layers["latent"]["kernel"] / spread, (layers["latent"]["bias"] - mean) / spread
    return {"convs": layers["convs"], "latent": {"kernel": kernel, "bias": bias}}


def draw_swaps(vae: Vae, params: Params, frames: Frames) -> bytes:
    """Draw a PNG with a row for each domain: a frame of it, and its content in each domain."""
    from matplotlib.figure import Figure

    originals, count = np.array([x[0] for x in frames.values()]), len(frames)
    mean, _, code = jax.jit(vae.encode)(params, originals)
    drawn = jax.jit(vae.draw)(params, np.repeat(mean, count, 0), np.tile(code, (count, 1)))
    grid = np.concatenate([originals[:, None], np.reshape(drawn, (count, *originals.shape))], 1)
    figure = Figure(figsize=(1.1 * count + 1.4, 1.1 * count + 0.4), dpi=110, layout="constrained")
    panels = figure.subplots(count, count + 1, subplot_kw={"xticks": [], "yticks": []})
    for axes, picture in zip(panels.flat, grid.reshape(-1, *grid.shape[2:]), strict=True):
        axes.imshow(picture.transpose(1, 2, 0))
    for axes, title in zip(panels[0], ["frame", *(f"as {x}" for x in frames)], strict=True):
        axes.set_title(title, fontsize=9, parse_math=False)
    for axes, name in zip(panels[:, 0], frames, strict=True):
        axes.set_ylabel(name, fontsize=9, parse_math=False)
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()
