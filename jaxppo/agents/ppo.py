"""Proximal policy optimisation (Schulman et al., 2017, arXiv:1707.06347)."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxppo import distributions, losses
from jaxppo.agents.compiling import compiled
from jaxppo.agents.descent import Descent, adam
from jaxppo.agents.inputs import Inputs, Policy, flatten
from jaxppo.agents.ppo_config import Config
from jaxppo.moments import Moments
from jaxppo.networks.batch_norm import refresh_statistics
from jaxppo.networks.dense import with_rounded_kernels
from jaxppo.networks.models import ActorCritic
from jaxppo.returns import RewardScale, gae, scale_rewards
from jaxppo.types import SHARED, Agent, Metrics, Rollout, Spec

__all__ = ["Config", "Extras", "Policy", "State", "make"]

# The penalty's weight grows by half above this range of KL, and halves below it.
KL_RANGE = 0.005, 0.02


class State(NamedTuple):
    policy: Policy
    opt_state: optax.OptState
    updates: Array
    kl_coef: Array | None = None
    reward_scale: RewardScale | None = None


class Extras(NamedTuple):
    log_prob: Array
    value: Array
    latent: Array | None = None  # what a frozen encoder gave, so that it runs once for each frame


class Batch(NamedTuple):
    obs: Array
    action: Array
    old: Extras
    target: Array


class Minibatch(NamedTuple):
    rows: Array
    advantage: Array
    weight: Array  # 0 where a row is not valid; all shards' weights sum to 1


def make(
    spec: Spec,
    config: Config | None = None,
    *,
    network: nn.Module | None = None,
    optimizer: optax.GradientTransformation | None = None,
    encoder: Any = None,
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
        encoder: weights from `jaxppo.load_encoder`, for settings with a `latent_size`.
        axis_name: the `shard_map` axis over which environments are split, if any.
    """
    config = config or Config()
    chosen = optimizer or adam(config, config.separate_critic and config.clip_separately)
    ppo = _PPO(
        spec,
        config,
        network or default_network(spec, config),
        Inputs(spec, config, encoder, axis_name),
        Descent(config, chosen, optimizer is None, axis_name),
        axis_name,
    )
    axes = State(*[SHARED] * 4, RewardScale(0, SHARED)) if config.norm_reward else SHARED  # type: ignore[arg-type,call-arg]
    agent = Agent(*compiled(ppo), config.num_steps, axis_name, axes)
    return agent if network else agent._replace(ready=jax.jit(ppo.ready))


def default_network(spec: Spec, config: Config) -> ActorCritic:
    config.shapes(spec)
    gaussian = config.distribution_for(spec) == "gaussian"
    log_std = gaussian and not config.state_std
    size = spec.action_size * (1 if spec.discrete or log_std else 2)
    return ActorCritic(config, size, config.separate_critic, log_std, gaussian and config.tanh_mean)


@dataclass(frozen=True, eq=False)
class _PPO:
    spec: Spec
    config: Config
    network: nn.Module
    inputs: Inputs
    descent: Descent
    axis_name: str | None

    def init(self, key: Array, policy: Policy | None = None) -> State:
        blank, obs = self.inputs.blank()
        (head, value), params = self.network.init_with_output(key, obs)
        wanted = (1, self.spec.action_size * (1 if self.spec.discrete else 2)), (1,)
        if (head.shape, value.shape) != wanted:
            raise ValueError(
                f"for one observation the network must return a head of shape {wanted[0]} and a "
                f"value of shape {wanted[1]}, not {head.shape} and {value.shape}"
            )
        policy = policy or blank._replace(params=self.inputs.with_encoder(params))
        kl_coef = jnp.float32(self.config.kl_coef) if self.config.kl_coef else None
        scale = RewardScale(jnp.zeros(self.spec.num_envs), Moments.initial())
        scale_if_used = scale if self.config.norm_reward else None
        return State(policy, self.descent.init(params), jnp.int32(0), kl_coef, scale_if_used)

    def act(self, key: Array, policy: Policy, obs: Array) -> tuple[Array, Extras]:
        obs = self.inputs.prepare(policy, obs)
        distribution, value = self._apply(policy.params, obs)
        action = distribution.sample(key)
        latent = None if policy.encoder is None else obs
        return action, Extras(distribution.log_prob(action), value, latent)

    def ready(self, policy: Policy) -> Policy:
        _, obs = self.inputs.blank()
        return policy._replace(params=with_rounded_kernels(self.network, policy.params, obs))

    def mode(self, policy: Policy, obs: Array) -> Array:
        return self._apply(policy.params, self.inputs.prepare(policy, obs))[0].centre()

    def update(
        self, key: Array, state: State, rollout: Rollout, last_obs: Array, progress: float = 0.0
    ) -> tuple[State, Metrics]:
        if state.reward_scale is not None:
            scale, reward = scale_rewards(
                state.reward_scale, rollout, self.config.gamma, self.axis_name
            )
            state, rollout = state._replace(reward_scale=scale), rollout._replace(reward=reward)
        advantage, target = self._estimates(state.policy, rollout, last_obs)
        policy, old = self.inputs.with_background(state.policy, rollout), rollout.extras
        obs = self.inputs.prepare(policy, rollout.obs) if old.latent is None else old.latent
        batch = jax.tree.map(flatten, Batch(obs, rollout.action, old._replace(latent=None), target))
        epochs = self._minibatches(key, advantage, rollout.valid)

        state, metrics = self._learn(state._replace(policy=policy), batch, epochs, progress)
        unexplained, whole = (
            losses.masked_variance(x, rollout.valid, self.axis_name)
            for x in (target - old.value, target)
        )
        metrics["explained_variance"] = 1 - unexplained / jnp.maximum(whole, 1e-12)
        if state.kl_coef is not None:
            kl, metrics["kl_coef"] = metrics["approx_kl"], state.kl_coef
            factor = jnp.select([kl < KL_RANGE[0], kl > KL_RANGE[1]], [0.5, 1.5], 1)
            state = state._replace(kl_coef=jnp.maximum(state.kl_coef * factor, 1e-8))

        # Statistics change only now, so that the next rollout is acted and learnt with the same.
        sample = batch.obs[epochs.rows[0, 0]]
        params = refresh_statistics(
            self.network, state.policy.params, sample, mean_over_devices=self._mean_over_devices
        )
        policy = self.inputs.with_moments(state.policy._replace(params=params), rollout)
        state = state._replace(policy=policy, updates=state.updates + 1)
        return state, metrics | self.descent.metrics(progress)

    def _mean_over_devices(self, tree: Any) -> Any:
        return tree if self.axis_name is None else lax.pmean(tree, self.axis_name)

    def _apply(self, params: Any, obs: Array) -> tuple[distributions.Distribution, Array]:
        head, value = self.network.apply(params, obs)
        family = distributions.BY_NAME[self.config.distribution_for(self.spec)]
        return family.from_head(head), value  # type: ignore[return-value]

    def _estimates(self, policy: Policy, rollout: Rollout, last_obs: Array) -> tuple[Array, Array]:
        """The advantages, and the value's targets."""
        _, last_value = self._apply(policy.params, self.inputs.prepare(policy, last_obs))
        value = jnp.concatenate([rollout.extras.value, last_value[None]])
        discount = jnp.where(rollout.terminated, 0.0, self.config.gamma)
        estimate = partial(gae, rollout.reward, discount, value, rollout.valid)
        advantage = estimate(self.config.gae_lambda)
        error = estimate(1.0) if self.config.monte_carlo_values else advantage
        return advantage, rollout.extras.value + error

    def _minibatches(self, key: Array, advantage: Array, valid: Array) -> Minibatch:
        """[epochs, minibatches, rows]. Doing all at once leaves each step one exchange to make."""
        shards = 1 if self.axis_name is None else lax.axis_size(self.axis_name)
        count = self.config.count_minibatches(valid.shape[1] * shards, len(valid))
        rows = _shuffles(key, self.config.update_epochs, valid.size)
        rows = rows.reshape(len(rows), count, -1)

        def one(rows: Array) -> Minibatch:
            chosen, counts = advantage.ravel()[rows], valid.ravel()[rows]
            if self.config.advantage_norm == "minibatch":
                chosen = losses.standardise(chosen, counts, self.axis_name)
            everywhere = losses.total(counts.sum(), self.axis_name)
            return Minibatch(rows, chosen, counts / jnp.maximum(everywhere, 1))

        if self.config.advantage_norm == "batch":
            advantage = losses.standardise(advantage, valid, self.axis_name)
        return jax.vmap(jax.vmap(one))(rows)

    def _learn(
        self, state: State, batch: Batch, epochs: Minibatch, progress: float
    ) -> tuple[State, Metrics]:
        def descend(carry: Any, minibatch: Minibatch) -> tuple[Any, Metrics]:
            rows = jax.tree.map(lambda x: x.at[minibatch.rows].get(mode="promise_in_bounds"), batch)
            loss = partial(self._loss, rows, minibatch, state.kl_coef)
            params, opt_state, metrics = self.descent.step(loss, carry[0], carry[1], progress)
            return (params, opt_state), metrics

        def epoch(held: tuple[Any, Metrics, Array]) -> tuple[Any, Metrics, Array]:
            carry, _, done = held
            carry, metrics = lax.scan(descend, carry, jax.tree.map(lambda x: x[done], epochs))
            return carry, self._means(metrics), done + 1

        carry: Any = state.policy.params, state.opt_state
        if self.config.target_kl:
            limit, most = self.config.target_kl, self.config.update_epochs
            nothing = dict.fromkeys(_TERMS, jnp.float32(0))
            carry, metrics, done = lax.while_loop(
                lambda held: (held[2] < most) & (held[1]["approx_kl"] <= limit),
                epoch,
                (carry, nothing, jnp.int32(0)),
            )
            metrics["epochs"] = done
        else:
            carry, metrics = lax.scan(descend, carry, jax.tree.map(flatten, epochs))
            metrics = self._means(metrics)
        policy = state.policy._replace(params=carry[0])
        return state._replace(policy=policy, opt_state=carry[1]), metrics

    def _means(self, metrics: Metrics) -> Metrics:
        return losses.total(jax.tree.map(jnp.mean, metrics), self.axis_name)

    def _loss(
        self, batch: Batch, minibatch: Minibatch, kl_coef: Array | None, params: Any
    ) -> tuple[Array, Metrics]:
        config, old, valid = self.config, batch.old, minibatch.weight > 0
        distribution, value = self._apply(params, batch.obs)
        log_ratio = jnp.where(valid, distribution.log_prob(batch.action) - old.log_prob, 0)
        ratio = jnp.exp(log_ratio)
        value_clip = (config.value_clip or config.clip_coef) if config.clip_vloss else None
        policy_loss, value_loss, entropy, kl, clipped = (
            jnp.where(valid, minibatch.weight * row, 0).sum()
            for row in (
                losses.clipped_surrogate(ratio, minibatch.advantage, config.clip_coef),
                losses.value_error(value, batch.target, old.value, value_clip),
                distribution.entropy(),
                ratio - 1 - log_ratio,
                jnp.abs(ratio - 1) > config.clip_coef,
            )
        )
        loss = policy_loss + config.vf_coef * value_loss - config.ent_coef * entropy
        if kl_coef is not None:
            loss += kl_coef * kl
        terms = loss, policy_loss, value_loss, entropy, kl, clipped
        return loss, dict(zip(_TERMS, terms, strict=True))


_TERMS = "loss", "policy_loss", "value_loss", "entropy", "approx_kl", "clipfrac"


def _shuffles(key: Array, count: int, size: int) -> Array:
    """Sorting one array, with the row in its low bits, is far quicker than `permutation`.

    It shows in the `jaxppo-simulator` row of `benchmarks/throughput.py`.
    """
    low = np.uint32(2 ** (size - 1).bit_length() - 1)
    keys = jax.random.bits(key, (count, size), jnp.uint32) & ~low | jnp.arange(size, dtype="u4")
    return jnp.sort(keys, stable=False) & low
