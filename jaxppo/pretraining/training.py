"""Fitting the VAE, and the files that it leaves: the encoder, and a picture of what it learnt."""

import io
import time
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jax import Array, lax

from jaxppo import fields, hardware, resolve
from jaxppo.errors import RunError, UsageError
from jaxppo.hardware import devices
from jaxppo.pretraining import frames
from jaxppo.pretraining.config import Config
from jaxppo.pretraining.vae import Vae
from jaxppo.runs import checkpoint, files
from jaxppo.runs.progress import Progress
from jaxppo.runs.signals import Signals
from jaxppo.runs.weights import ENCODER_FILE

Frames = dict[str, np.ndarray]
PICTURE_FILE = "reconstructions.png"
# Updates in one call. A CPU maps fresh memory for each call, which costs half as much as an update.
AT_ONCE = 10


def pretrain(config: Config, data: Path | None, out: Path) -> None:
    if (out / ENCODER_FILE).exists():
        raise UsageError(f"{out} holds an encoder already; choose another --out")
    given = {"latent_size": config.latent_size, "precision": config.precision}
    settings: Any = resolve.new_run({"env": "CarRacing-v3", "preset": "racer-latent"} | given)
    frames_key, fit_key = jax.random.split(jax.random.key(config.seed))
    pictures = frames.from_folder(data) if data else None
    with files.writing(out):
        out.mkdir(parents=True, exist_ok=True)
    pictures = pictures or frames.from_simulator(frames_key, settings.env, config.frames_per_domain)
    sizes = ", ".join(f"{name} {len(x):,}" for name, x in pictures.items())
    precision = devices.resolve_precision(config.precision)
    print(f"frames: {sizes} | device {devices.device_name()}, precision {precision}", flush=True)

    vae = Vae.of(config, settings.agent)
    with Signals() as signals:
        params, done = _fit(fit_key, vae, pictures, signals)
        encoder = _standardised(vae, params, pictures)
        checkpoint.write(out / ENCODER_FILE, encoder, fields.values(config) | {"step": done})
        files.write_atomically(out / PICTURE_FILE, _swaps(vae, params, pictures))
        print(f"wrote {out / PICTURE_FILE}\nwrote {out / ENCODER_FILE}, after {done:,} updates")
        signals.check()


def _fit(key: Array, vae: Vae, pictures: Frames, signals: Signals) -> tuple[Any, int]:
    """The weights, and how many updates were made before any signal."""
    config, generator = vae.config, np.random.default_rng(vae.config.seed)
    last_rate = 0 if config.anneal_lr else config.learning_rate
    optimizer = optax.adam(optax.linear_schedule(config.learning_rate, last_rate, config.updates))
    init_key, loss_key = jax.random.split(key)

    def update(held: tuple[Any, Any], inputs: tuple[Array, Array]) -> tuple[Any, Any]:
        (params, opt_state), (i, batch) = held, inputs
        gradient = jax.grad(vae.loss, has_aux=True)
        grads, terms = gradient(params, jax.random.fold_in(loss_key, i), batch)
        steps, opt_state = optimizer.update(grads, opt_state)
        return (optax.apply_updates(params, steps), opt_state), terms

    updates = hardware.jit(partial(lax.scan, update), donate_argnums=0)
    params = jax.jit(vae.init)(init_key, next(iter(pictures.values()))[:1])
    held, began = (params, jax.jit(optimizer.init)(params)), time.monotonic()
    total, size = -(-config.updates // AT_ONCE) * AT_ONCE, (AT_ONCE, config.images_per_domain)
    with Progress(total, "error in grey levels") as progress:
        for done in range(AT_ONCE, total + 1, AT_ONCE):
            batches = np.stack([generator.choice(x, size) for x in pictures.values()], axis=1)
            held, terms = updates(held, (np.arange(done - AT_ONCE, done), batches))
            terms = jax.device_get(terms)
            if not np.isfinite(list(terms.values())).all():
                raise RunError(f"the loss was not finite by update {done:,}; lower --learning-rate")
            error = 255 * terms["error"].mean() ** 0.5
            progress.show(done, done / (time.monotonic() - began), error)
            if signals.pending:
                break
    return held[0], done


def _standardised(vae: Vae, params: Any, pictures: Frames) -> Any:
    """The part that a policy uses. The reverse cycle shrinks the content, which would slow a policy
    down, so the last layer is made to give it a mean of 0 and an overall spread of 1."""
    sample = np.concatenate([x[:: -(-len(x) // 64)] for x in pictures.values()])
    content = np.asarray(jax.jit(vae.encode)(params, sample)[0])
    mean, spread = content.mean(0), max(content.var(0).mean() ** 0.5, 1e-6)
    layers = params["encoder"]["params"]
    kernel, bias = layers["latent"]["kernel"] / spread, (layers["latent"]["bias"] - mean) / spread
    return {"convs": layers["convs"], "latent": {"kernel": kernel, "bias": bias}}


def _swaps(vae: Vae, params: Any, pictures: Frames) -> bytes:
    """A row for each domain: a frame of it, and that frame's content with each domain's code."""
    from matplotlib.figure import Figure

    originals, count = np.array([x[0] for x in pictures.values()]), len(pictures)
    mean, _, code = jax.jit(vae.encode)(params, originals)
    drawn = jax.jit(vae.draw)(params, np.repeat(mean, count, 0), np.tile(code, (count, 1)))
    grid = np.concatenate([originals[:, None], np.reshape(drawn, (count, *originals.shape))], 1)
    figure = Figure(figsize=(1.1 * count + 1.4, 1.1 * count + 0.4), dpi=110, layout="constrained")
    panels = figure.subplots(count, count + 1, subplot_kw={"xticks": [], "yticks": []})
    for axes, picture in zip(panels.flat, grid.reshape(-1, *grid.shape[2:]), strict=True):
        axes.imshow(picture.transpose(1, 2, 0))
    for axes, title in zip(panels[0], ["frame", *(f"as {x}" for x in pictures)], strict=True):
        axes.set_title(title, fontsize=9, parse_math=False)
    for axes, name in zip(panels[:, 0], pictures, strict=True):
        axes.set_ylabel(name, fontsize=9, parse_math=False)
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()
