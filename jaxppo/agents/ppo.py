"""Proximal policy optimisation (Schulman et al., 2017, arXiv:1707.06347)."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxppo import distributions, hardware, losses
from jaxppo.agents.ppo_config import Config, count_minibatches
from jaxppo.networks.actor_critic import ActorCritic
from jaxppo.returns import gae
from jaxppo.types import Agent, Metrics, Rollout, Spec

__all__ = ["Config", "Extras", "Policy", "State", "make"]

MID_GREY = 128
DIMMING = 2  # bits


class Policy(NamedTuple):
    params: Any
    background: Array | None = None  # the picture that `pixels` subtracts


class State(NamedTuple):
    policy: Policy
    opt_state: optax.OptState
    updates: Array


class Extras(NamedTuple):
    log_prob: Array
    value: Array


class Batch(NamedTuple):
    obs: Array
    action: Array
    old: Extras
    advantage: Array
    valid: Array


def make(
    spec: Spec,
    config: Config | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: optax.GradientTransformation | None = None,
    axis_name: str | None = None,
) -> Agent:
    """PPO as a record of pure functions.

    Args:
        spec: the environment's.
        config: the settings.
        network: maps observations [batch, *spec.observation_shape] to (head, value [batch]).
            The head is [batch, action_size] logits for a categorical policy, and otherwise
            [batch, 2 * action_size]; see `jaxppo.distributions`.
        optimizer: replaces gradient clipping and Adam. `anneal_lr` still scales its steps.
        axis_name: the `shard_map` axis over which environments are split, if any.
    """
    config = config or Config()
    own_rate = optimizer is None
    optimizer = optimizer or optax.chain(
        optax.clip_by_global_norm(config.max_grad_norm), optax.adam(config.learning_rate, eps=1e-5)
    )
    ppo = _PPO(
        spec, config, network or default_network(spec, config), optimizer, own_rate, axis_name
    )
    init, act, mode = jax.jit(ppo.init), jax.jit(ppo.act), jax.jit(ppo.mode)
    return Agent(init, act, mode, jax.jit(ppo.update), config.num_steps)


def default_network(spec: Spec, config: Config) -> ActorCritic:
    distribution = config.distribution_for(spec)
    return ActorCritic(
        head_size=spec.action_size * (2 if distribution == "beta" else 1),
        hidden_sizes=tuple(config.hidden_sizes),
        conv_layers=config.conv_layers_for(spec),
        layer_norm=config.layer_norm,
        log_std=distribution == "gaussian",
        pixel_centre=0 if config.pixels == "plain" else MID_GREY,
        pixel_scale=1 / config.pixel_range,
        dtype=jnp.dtype(hardware.resolve_precision(config.precision)),
    )


@dataclass(frozen=True, eq=False)
class _PPO:
    spec: Spec
    config: Config
    network: nn.Module
    optimizer: optax.GradientTransformation
    own_rate: bool
    axis_name: str | None

    def init(self, key: Array) -> State:
        obs = jnp.zeros((1, *self.spec.observation_shape), self.spec.dtype)
        (head, value), params = self.network.init_with_output(key, obs)
        wanted = (1, self.spec.action_size * (1 if self.spec.discrete else 2)), (1,)
        if (head.shape, value.shape) != wanted:
            raise ValueError(
                f"for one observation the network must return a head of shape {wanted[0]} and a "
                f"value of shape {wanted[1]}, not {head.shape} and {value.shape}"
            )
        background = obs[0] if self.config.pixels != "plain" and self.spec.is_picture else None
        return State(Policy(params, background), self.optimizer.init(params), jnp.int32(0))

    def act(self, key: Array, policy: Policy, obs: Array) -> tuple[Array, Extras]:
        distribution, value = self._apply(policy.params, self._centred(policy, obs))
        action = distribution.sample(key)
        return action, Extras(distribution.log_prob(action), value)

    def mode(self, policy: Policy, obs: Array) -> Array:
        return self._apply(policy.params, self._centred(policy, obs))[0].centre()

    def update(
        self, key: Array, state: State, rollout: Rollout, last_obs: Array, progress: float = 0.0
    ) -> tuple[State, Metrics]:
        config = self.config
        _, last_value = self._apply(state.policy.params, self._centred(state.policy, last_obs))
        value = jnp.concatenate([rollout.extras.value, last_value[None]])
        discount = jnp.where(rollout.terminated, 0.0, config.gamma)
        advantage = gae(rollout.reward, discount, value, rollout.valid, config.gae_lambda)

        policy = self._with_background(state, rollout)
        obs = self._centred(policy, rollout.obs)
        batch = Batch(obs, rollout.action, rollout.extras, advantage, rollout.valid)
        batch = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), batch)
        annealing = 1 - progress if config.anneal_lr else 1.0

        def descend(carry: tuple[Any, Any], rows: Array) -> tuple[tuple[Any, Any], Metrics]:
            params, opt_state = carry
            minibatch = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), batch)
            grads, metrics = jax.grad(self._loss, has_aux=True)(params, minibatch)
            steps, opt_state = self.optimizer.update(grads, opt_state, params)
            params = optax.apply_updates(params, optax.tree.scale(annealing, steps))
            return (params, opt_state), metrics

        order = self._shuffle(key, *rollout.valid.shape)
        (params, opt_state), metrics = lax.scan(descend, (policy.params, state.opt_state), order)
        metrics = jax.tree.map(jnp.mean, metrics)
        metrics["explained_variance"] = self._explained_variance(batch)
        if self.own_rate:
            metrics["learning_rate"] = jnp.float32(config.learning_rate * annealing)
        return State(policy._replace(params=params), opt_state, state.updates + 1), metrics

    def _apply(self, params: Any, obs: Array) -> tuple[distributions.Distribution, Array]:
        head, value = self.network.apply(params, obs)
        family = distributions.BY_NAME[self.config.distribution_for(self.spec)]
        return family.from_head(head), value  # type: ignore[arg-type, return-value]

    def _mean(self, x: Array, valid: Array) -> Array:
        return losses.masked_mean(x, valid, self.axis_name)

    def _loss(self, params: Any, batch: Batch) -> tuple[Array, Metrics]:
        config, old = self.config, batch.old
        distribution, value = self._apply(params, batch.obs)
        log_ratio = jnp.where(batch.valid, distribution.log_prob(batch.action) - old.log_prob, 0)
        ratio = jnp.exp(log_ratio)
        advantage = losses.standardise(batch.advantage, batch.valid, self.axis_name)
        value_clip = config.clip_coef if config.clip_vloss else None
        rows = {
            "policy_loss": losses.clipped_surrogate(ratio, advantage, config.clip_coef),
            "value_loss": losses.value_error(
                value, old.value + batch.advantage, old.value, value_clip
            ),
            "entropy": distribution.entropy(),
            "approx_kl": ratio - 1 - log_ratio,
            "clipfrac": jnp.abs(ratio - 1) > config.clip_coef,
        }
        terms = {name: self._mean(row, batch.valid) for name, row in rows.items()}
        loss = terms["policy_loss"] + config.vf_coef * terms["value_loss"]
        loss -= config.ent_coef * terms["entropy"]
        return loss, terms | {"loss": loss}

    def _shuffle(self, key: Array, num_steps: int, num_envs: int) -> Array:
        """The rows of each minibatch of each epoch, [epochs * minibatches, rows]."""
        shards = 1 if self.axis_name is None else lax.axis_size(self.axis_name)
        size, epochs = num_steps * num_envs, self.config.update_epochs
        minibatch_size = min(self.config.minibatch_size, size * shards)
        count = count_minibatches(num_envs * shards, num_steps, minibatch_size)
        # Sorting one array, with the row in its low bits, is far quicker than `permutation`.
        low = np.uint32(2 ** (size - 1).bit_length() - 1)
        keys = jax.random.bits(key, (epochs, size), jnp.uint32) & ~low | jnp.arange(
            size, dtype="u4"
        )
        return (jnp.sort(keys, stable=False) & low).reshape(epochs * count, -1)

    def _with_background(self, state: State, rollout: Rollout) -> Policy:
        """Measure the background once. Most of an Atari screen never changes, and only slows
        learning down."""
        if state.policy.background is None:
            return state.policy
        mean = rollout.obs[-1].mean(axis=0)
        if self.axis_name is not None:
            mean = lax.pmean(mean, self.axis_name)
        background = jnp.where(state.updates == 0, mean.astype(jnp.uint8), state.policy.background)
        return state.policy._replace(background=background)

    def _explained_variance(self, batch: Batch) -> Array:
        target = batch.old.value + batch.advantage
        unexplained = losses.masked_variance(batch.advantage, batch.valid, self.axis_name)
        total = losses.masked_variance(target, batch.valid, self.axis_name)
        return 1 - unexplained / jnp.maximum(total, 1e-12)

    def _centred(self, policy: Policy, obs: Array) -> Array:
        if policy.background is None:
            return obs
        levels = obs.astype(jnp.int16) - policy.background
        if self.config.pixels == "motion":
            depth = self.spec.frame_shape[0]
            motion = obs[..., depth:, :, :].astype(jnp.int16) - obs[..., :-depth, :, :]
            # What stands still is dimmed, or a wall of bricks would outshine the ball.
            levels = jnp.concatenate([motion, levels[..., -depth:, :, :] >> DIMMING], axis=-3)
        return jnp.clip(levels + MID_GREY, 0, 255).astype(jnp.uint8)
