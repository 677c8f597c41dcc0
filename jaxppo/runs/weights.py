"""Weights to start from: a checkpoint's, an encoder's file, or PyTorch's."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxppo import fields
from jaxppo.agents.inputs import Policy
from jaxppo.errors import UsageError
from jaxppo.networks.config import NetworkConfig
from jaxppo.runs import checkpoint, pytorch
from jaxppo.runs.checkpoint import Checkpoint
from jaxppo.runs.directory import RunDirectory
from jaxppo.runs.learner import encoder_shapes, policy_shapes
from jaxppo.runs.settings import Settings
from jaxppo.types import Spec

ENCODER_FILE = "encoder.npz"
# Settings that change what weights mean, and not their shapes.
MEANING = "pixel_range", "pixel_centre", "luma", "batch_norm", "action_map", "leaky_slope"
PYTORCH_SUFFIXES = ".pt", ".pth"


class Origin(NamedTuple):
    """The weights that a run starts from, if any."""

    policy: Policy | None = None
    encoder: Any = None


def origin(settings: Settings, network: Any) -> Origin:
    run = settings.run
    if run.init_from:
        earlier = RunDirectory(run.init_from)
        if (saved := earlier.newest("step")) is None:
            raise UsageError(f"--init-from {run.init_from}: there is no checkpoint there")
        theirs, ours = earlier.settings().flat(), settings.flat()
        for name in (
            x for x in MEANING if theirs.get(x, ours.get(x)) != ours.get(x, theirs.get(x))
        ):
            raise UsageError(
                f"the weights in {run.init_from} need {fields.flag(name)} {theirs[name]}, not "
                f"{ours[name]}; add --config {earlier.config} to start from all its settings"
            )
        policy = from_checkpoint(saved, settings, network)
        if policy.background is not None and theirs["env"] != ours["env"]:
            policy = policy._replace(background=np.zeros_like(policy.background))  # type: ignore[arg-type]
        return Origin(policy)
    if run.encoder_path:
        return Origin(encoder=load_encoder(run.encoder_path, settings.env.spec, settings.agent))
    if settings.agent.frozen_encoder:
        raise UsageError(
            f"--preset {run.preset} needs --encoder-path, or --train-encoder to learn one as it "
            "goes; to make an encoder, run python -m jaxppo.pretrain --out runs/encoder"
        )
    return Origin()


def from_checkpoint(saved: Checkpoint, settings: Settings, network: Any = None) -> Policy:
    return saved.restore(policy_shapes(settings, network), "agent/policy/")


def from_pytorch(paths: Sequence[Path], layout: pytorch.Layout, settings: Settings) -> Any:
    features = settings.agent.shapes(settings.env.spec)[-1]
    return _converted(paths, layout, policy_shapes(settings, None), features)


def load_encoder(path: str | Path, spec: Spec, config: NetworkConfig) -> Any:
    """The weights in a file that `jaxppo.pretrain` wrote, in its folder, or in an `encoder.pt`."""
    path, template = Path(path).expanduser(), encoder_shapes(spec, config)
    if path.suffix.lower() in PYTORCH_SUFFIXES:
        layout = pytorch.Layout([pytorch.ENCODER], pytorch.UNUSED_HEADS)
        return _converted([path], layout, template, config.shapes(spec)[-1])
    return checkpoint.read(path / ENCODER_FILE if path.is_dir() else path).restore(template)


def _converted(
    paths: Sequence[Path], layout: pytorch.Layout, template: Any, features: tuple[int, ...]
) -> Any:
    leaves, tree = jax.tree.flatten_with_path(template)
    names = [re.sub("^(params/)+", "", checkpoint.name_of(path)) for path, _ in leaves]
    shapes = {name: leaf.shape for name, (_, leaf) in zip(names, leaves, strict=True)}
    arrays = {name: np.zeros(shapes.pop(name), "f4") for name in ("noise",) if name in shapes}
    arrays |= pytorch.read(paths, layout, shapes, features)
    return jax.tree.unflatten(tree, [arrays[name] for name in names])
