"""Weights for a new run to start from: another run's policy, or a pre-trained encoder."""

from typing import NamedTuple

from jaxppo import fields
from jaxppo.agents.observations import forget_pictures
from jaxppo.errors import UsageError
from jaxppo.fields import Values
from jaxppo.parts import OwnParts, make_agent, policy_shapes, read_policy
from jaxppo.ports.weights import load_encoder
from jaxppo.settings.stored import read_settings
from jaxppo.settings.whole import DECLARED, Settings
from jaxppo.storage.directory import RunDirectory
from jaxppo.types import Params, PyTree


class FirstWeights(NamedTuple):
    """What a run starts from in place of random weights, if anything."""

    policy: PyTree = None
    encoder: Params = None


def following_the_weights(settings: Settings, given: Values) -> Settings:
    """Give a new run those settings of its `init_from` run that go wherever the weights go."""
    if not settings.run.init_from:
        return settings
    theirs, ours = read_settings(RunDirectory(settings.run.init_from)).flat(), settings.flat()
    shared = theirs.keys() & ours.keys() - given.keys()
    changes = {name: theirs[name] for name in shared if DECLARED[name].follows_weights}
    if "spaces" in shared and all(theirs.get(x) == ours.get(x) for x in ("env", "env_kwargs")):
        seen, ours_seen = (x["spaces"].get("observation", {}) for x in (theirs, ours))
        # The same observations must be read as they were, whatever "auto" would now make of them.
        if seen and seen.get("shape") == ours_seen.get("shape") and "observation" not in given:
            changes["spaces"] = ours["spaces"] | {"observation": seen}
    return settings.replace(**changes)


def find_first_weights(settings: Settings, parts: OwnParts) -> FirstWeights:
    """Read the weights that a run's settings name, and refuse any with another meaning."""
    run, config = settings.run, settings.agent
    if run.init_from:
        return FirstWeights(policy=_policy_of(RunDirectory(run.init_from), settings, parts))
    if config is not None and run.encoder_path:
        return FirstWeights(encoder=load_encoder(run.encoder_path, settings.spec, config))
    if config is not None and config.frozen_encoder:
        raise UsageError(
            f"--preset {run.preset} needs --encoder-path, or --train-encoder to learn one as it "
            "goes; to make an encoder, run python -m jaxppo.pretrain --out runs/encoder"
        )
    return FirstWeights()


def _policy_of(source: RunDirectory, settings: Settings, parts: OwnParts) -> PyTree:
    earlier = read_settings(source)
    if (saved := source.latest() or source.best()) is None:
        raise UsageError(f"--init-from {source.path}: there is no checkpoint there")
    theirs, ours = earlier.in_effect(), settings.in_effect()
    advice = f"add --config {source.config} to start from all its settings"
    for name, value in theirs.items():
        if DECLARED[name].affects_weights and ours.get(name, value) != value:
            raise UsageError(
                f"the weights in {source.path} need {fields.flag(name)} {fields.spell(value)}, not "
                f"{fields.spell(ours[name])}; {advice}"
            )
    if earlier.spec.frame != settings.spec.frame:
        raise UsageError(
            f"the weights in {source.path} are for frames of {earlier.spec.frame}, not "
            f"{settings.spec.frame}"
        )
    policy = read_policy(saved, earlier, policy_shapes(make_agent(settings, parts)))
    return policy if earlier.env.env == settings.env.env else forget_pictures(policy)
