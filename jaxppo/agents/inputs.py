"""From an observation to a network's input, for any agent: by statistics, or a frozen encoder."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxppo.errors import UsageError
from jaxppo.moments import Moments
from jaxppo.networks.config import MID_GREY, NetworkConfig
from jaxppo.networks.models import Encoder
from jaxppo.types import Rollout, Spec

DIMMING = 2  # bits


class Policy(NamedTuple):
    """All that acting needs. A part that the settings do not call for is None."""

    params: Any  # the network's Flax variables
    background: Array | None = None  # the picture that `pixels` subtracts; black until measured
    moments: Moments | None = None  # of the observations
    encoder: Any = None  # a frozen one
    noise: Array | None = None  # the spread of an exploring actor's noise; negative for uniform


@dataclass(frozen=True, eq=False)
class Inputs:
    spec: Spec
    config: NetworkConfig
    encoder: Any  # pre-trained weights, or None
    axis_name: str | None

    def blank(self) -> tuple[Policy, Array]:
        """A policy with no network yet, and an input from which to make one."""
        spec, config = self.spec, self.config
        if config.frozen_encoder and self.encoder is None:
            raise UsageError("a frozen encoder needs weights: pass encoder=, or train_encoder=True")
        obs = jnp.zeros((1, *spec.observation_shape), spec.dtype)
        policy = Policy(
            params=None,
            background=obs[0] if config.pixels != "plain" and spec.is_picture else None,
            moments=Moments.initial(spec.observation_shape) if config.norm_obs else None,
            encoder=self.encoder if config.frozen_encoder else None,
        )
        return policy, self.prepare(policy, obs)

    def with_encoder(self, variables: Any) -> Any:
        """A network's variables, with the pre-trained weights in each encoder that it trains."""
        if self.encoder is None or not isinstance(variables, dict):
            return variables
        return {
            name: self.encoder if name == "encoder" else self.with_encoder(part)
            for name, part in variables.items()
        }

    def prepare(self, policy: Policy, obs: Array) -> Array:
        if policy.encoder is not None:
            return Encoder(self.config).apply({"params": policy.encoder}, obs)  # type: ignore[return-value]
        if policy.moments is not None:
            return policy.moments.scale(obs - policy.moments.mean)
        if policy.background is None:
            return obs
        levels = obs.astype(jnp.int16) - policy.background
        if self.config.pixels == "motion":
            depth = self.spec.frame_shape[0]
            motion = obs[..., depth:, :, :].astype(jnp.int16) - obs[..., :-depth, :, :]
            # What stands still is dimmed, or a wall of bricks would outshine the ball.
            levels = jnp.concatenate([motion, levels[..., -depth:, :, :] >> DIMMING], axis=-3)
        return jnp.clip(levels + MID_GREY, 0, 255).astype(jnp.uint8)

    def with_background(self, policy: Policy, rollout: Rollout) -> Policy:
        """Measure it once. Most of an Atari screen never changes, and only slows learning down."""
        if policy.background is None:
            return policy
        mean = rollout.obs[-1].mean(axis=0)
        if self.axis_name is not None:
            mean = lax.pmean(mean, self.axis_name)
        known = policy.background.any()
        return policy._replace(background=jnp.where(known, policy.background, mean.astype("u1")))

    def with_moments(self, policy: Policy, rollout: Rollout) -> Policy:
        if policy.moments is None:
            return policy
        obs, valid = jax.tree.map(flatten, (rollout.obs, rollout.valid))
        return policy._replace(moments=policy.moments.merged(obs, valid, self.axis_name))


def flatten(x: Array) -> Array:
    """From [time, environment, ...] to [rows, ...]."""
    return x.reshape(-1, *x.shape[2:])
