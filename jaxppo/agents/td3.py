"""TD3 (Fujimoto et al., 2018, arXiv:1802.09477), and DDPG (Lillicrap et al., 2016) as a setting."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxppo.agents import replay
from jaxppo.agents.compiling import compiled
from jaxppo.agents.descent import Descent, adam
from jaxppo.agents.inputs import Inputs, Policy
from jaxppo.agents.replay import Replay, Transitions
from jaxppo.agents.td3_config import Config
from jaxppo.losses import total
from jaxppo.networks.batch_norm import STATISTICS, refresh_statistics
from jaxppo.networks.models import Actor, Critics
from jaxppo.types import SHARED, Agent, Metrics, Rollout, Spec

__all__ = ["Config", "Policy", "State", "make"]

# The noise of a policy that is still warming up.
UNIFORM = -1.0


class Pair(NamedTuple):
    actor: Any
    critics: Any


class State(NamedTuple):
    policy: Policy
    critics: Any
    targets: Pair
    opt_state: Pair
    updates: Array  # of the critics
    replay: Replay


def make(
    spec: Spec,
    config: Config | None = None,
    *,
    network: tuple[nn.Module, nn.Module] | None = None,
    optimizer: optax.GradientTransformation | None = None,
    encoder: Any = None,
    axis_name: str | None = None,
) -> Agent:
    """TD3 as a record of pure functions. The arguments are those of `ppo.make`, but for two.

    Args:
        spec: its `num_envs` shapes the replay.
        network: an actor, from observations to [batch, action_size] before tanh; and the critics,
            from observations and actions to [critics, batch].
    """
    config = config or Config()
    config.replay_rows(spec)
    if network is None:
        config.shapes(spec)
        network = Actor(config, spec.action_size), Critics(config, config.num_critics)
    inputs = Inputs(spec, config, encoder, axis_name)
    descent = Descent(config, optimizer or adam(config), optimizer is None, axis_name)
    td3 = _TD3(spec, config, *network, inputs, descent, axis_name)
    axes = State(*[SHARED] * 5, replay.ENV_AXES)  # type: ignore[arg-type,call-arg]
    return Agent(*compiled(td3, large_state=True), config.num_steps, axis_name, axes)


@dataclass(frozen=True, eq=False)
class _TD3:
    spec: Spec
    config: Config
    actor: Any
    critics: Any
    inputs: Inputs
    descent: Descent
    axis_name: str | None

    def init(self, key: Array, policy: Policy | None = None) -> State:
        (blank, obs), (actor_key, critics_key) = self.inputs.blank(), jax.random.split(key)
        action, actor = self.actor.init_with_output(actor_key, obs)
        values, critics = self.critics.init_with_output(critics_key, obs, action)
        if action.shape != (1, self.spec.action_size) or values.shape[1:] != (1,):
            raise ValueError(
                f"for one observation the actor must return shape {(1, self.spec.action_size)} "
                f"and the critics (critics, 1), not {action.shape} and {values.shape}"
            )
        # A trained actor has better things to show the critics than random actions.
        random = policy is None and self.config.learning_starts > 0
        noise = jnp.float32(UNIFORM if random else self.config.exploration_noise)
        policy = policy or blank._replace(params=self.inputs.with_encoder(actor))
        weights = Pair(policy.params, self.inputs.with_encoder(critics))
        return State(
            policy._replace(noise=noise),
            weights.critics,
            jax.tree.map(jnp.copy, weights),
            Pair(*map(self.descent.init, weights)),
            jnp.int32(0),
            replay.init(self.spec, self.config.replay_rows(self.spec)),
        )

    def act(self, key: Array, policy: Policy, obs: Array) -> tuple[Array, None]:
        assert policy.noise is not None
        centre = self.mode(policy, obs)
        draw = jax.random.normal(key, centre.shape)
        noisy = jnp.clip(centre + policy.noise * draw, -1, 1)
        return jnp.where(policy.noise == UNIFORM, lax.erf(draw / 2**0.5), noisy), None

    def mode(self, policy: Policy, obs: Array) -> Array:
        return jnp.tanh(self.actor.apply(policy.params, self.inputs.prepare(policy, obs)))

    def update(
        self, key: Array, state: State, rollout: Rollout, last_obs: Array, progress: float = 0.0
    ) -> tuple[State, Metrics]:
        """`last_obs` is not needed: it comes again as the first row of the next rollout."""
        config, (length, num_envs) = self.config, rollout.valid.shape
        if num_envs != len(state.replay.ended):
            raise ValueError(
                f"the rollout has {num_envs} environments and the replay "
                f"{len(state.replay.ended)}; give the spec its num_envs"
            )
        policy = self.inputs.with_background(state.policy, rollout)
        memory = replay.add(state.replay, rollout, self.spec, config.n_step)
        state = state._replace(policy=self.inputs.with_moments(policy, rollout), replay=memory)

        steps = memory.steps.written * jnp.float32(self.spec.num_envs)
        ready = total(replay.total_priority(memory) == 0, self.axis_name) == 0
        ready &= steps >= config.learning_starts
        rise = jnp.minimum(steps / config.beta_steps, 1) if config.beta_steps else progress
        beta = config.priority_beta + (1 - config.priority_beta) * rise
        count = max(round(config.updates_per_step * length * self.spec.num_envs), 1)
        state, metrics = self._learn(key, state, ready * count, beta, progress)

        decayed = config.exploration_noise ** (1 - progress) * config.final_noise**progress
        # No exponential reaches 0, so that is approached in a line.
        noise = jnp.where(
            config.final_noise > 0, decayed, config.exploration_noise * (1 - progress)
        )
        waiting = ~ready & (state.policy.noise == UNIFORM)
        policy = state.policy._replace(noise=jnp.where(waiting, UNIFORM, noise).astype("float32"))
        metrics |= {"noise": jnp.float32(noise), "updates": state.updates}
        return state._replace(policy=policy), metrics | self.descent.metrics(progress)

    def _learn(
        self, key: Array, state: State, count: Array, beta: Any, progress: float
    ) -> tuple[State, Metrics]:
        # The frames stay out of the loop's carry, where XLA might copy them.
        steps, start = state.replay.steps, state.updates
        loop_key, sample_key = jax.random.split(key)

        def one(i: Array, held: tuple[State, Array]) -> tuple[State, Array]:
            state, sums = held
            choice_key, noise_key = jax.random.split(jax.random.fold_in(loop_key, i))
            choice, batch = self._sample(choice_key, state, steps)
            weight = replay.importance(choice.probability, beta, self.axis_name)
            state, error, terms = self._descend(noise_key, state, batch, weight, progress)
            memory = replay.reprioritise(state.replay, choice, error, self.config.priority_alpha)
            return state._replace(replay=memory), sums + terms

        state = self._refreshed(state, self._sample(sample_key, state, steps)[1], count > 0)
        state = state._replace(replay=state.replay._replace(steps=None))  # type: ignore[arg-type]
        state, sums = lax.fori_loop(0, count, one, (state, jnp.zeros(3)))

        highest, every = state.replay.highest, self.config.policy_frequency
        highest = highest if self.axis_name is None else lax.pmax(highest, self.axis_name)
        counts = jnp.stack([count, count, state.updates // every - start // every])
        means = total(sums, self.axis_name) / jnp.maximum(counts, 1)
        state = state._replace(replay=state.replay._replace(steps=steps, highest=highest))
        return state, dict(zip(("value_loss", "q_value", "policy_loss"), means, strict=True))

    def _sample(self, key: Array, state: State, steps: Any) -> tuple[replay.Choice, Transitions]:
        shards = 1 if self.axis_name is None else lax.axis_size(self.axis_name)
        memory, config = state.replay._replace(steps=steps), self.config
        choice = replay.choose(key, memory, config.minibatch_size // shards)
        batch = replay.read(memory, choice, self.spec, config.n_step, config.gamma)
        obs, next_obs = (self.inputs.prepare(state.policy, x) for x in (batch.obs, batch.next_obs))
        return choice, batch._replace(obs=obs, next_obs=next_obs)

    def _descend(
        self, key: Array, state: State, batch: Transitions, weight: Array, progress: float
    ) -> tuple[State, Array, Array]:
        """One update: the new state, each row's error, and this shard's part of the metrics."""
        loss = partial(self._critic_loss, batch, self._target(key, state.targets, batch), weight)
        critics, opt_state, (error, *terms) = self.descent.step(
            loss, state.critics, state.opt_state.critics, progress
        )

        def improve(actor: Any, opt_state: Any, targets: Pair) -> tuple[Any, Any, Pair, Array]:
            loss = partial(self._actor_loss, critics, batch.obs)
            actor, opt_state, term = self.descent.step(loss, actor, opt_state, progress)
            targets = optax.incremental_update(Pair(actor, critics), targets, self.config.tau)
            return actor, opt_state, targets, term

        actor, actor_opt_state, targets, policy_loss = lax.cond(
            (state.updates + 1) % self.config.policy_frequency == 0,
            improve,
            lambda *unchanged: (*unchanged, 0 * terms[0]),
            *(state.policy.params, state.opt_state.actor, state.targets),
        )
        policy, opt_states = state.policy._replace(params=actor), Pair(actor_opt_state, opt_state)
        state = State(policy, critics, targets, opt_states, state.updates + 1, state.replay)
        return state, error, jnp.stack([*terms, policy_loss])

    def _target(self, key: Array, targets: Pair, batch: Transitions) -> Array:
        """y = r + discount * min_i Q'_i(s', clip(actor'(s') + clip(noise)))."""
        action, limit = self.actor.apply(targets.actor, batch.next_obs), self.config.noise_clip
        noise = self.config.policy_noise * jax.random.normal(key, batch.action.shape)
        action = jnp.clip(jnp.tanh(action) + jnp.clip(noise, -limit, limit), -1, 1)
        value = jnp.min(self.critics.apply(targets.critics, batch.next_obs, action), axis=0)
        return batch.reward + batch.discount * value

    def _critic_loss(
        self, batch: Transitions, target: Array, weight: Array, critics: Any
    ) -> tuple[Array, tuple[Array, Array, Array]]:
        """The sum over critics of the mean of w (Q_i(s, a) - y)^2."""
        values = self.critics.apply(critics, batch.obs, batch.action)
        loss = self._mean(weight * jnp.sum((values - target) ** 2, axis=0))
        return loss, (jnp.abs(values - target).mean(0), loss, self._mean(values[0]))

    def _actor_loss(self, critics: Any, obs: Array, actor: Any) -> tuple[Array, Array]:
        """-Q_1(s, actor(s)). A tanh that saturates stops learning, which the penalty prevents."""
        raw = self.actor.apply(actor, obs)
        loss = -self._mean(self.critics.apply(critics, obs, jnp.tanh(raw))[0])
        return loss + self.config.saturation_coef * self._mean(jnp.mean(raw**2, axis=1)), loss

    def _mean(self, x: Array) -> Array:
        """This shard's part of the mean over a minibatch."""
        return x.sum() / self.config.minibatch_size

    def _mean_over_devices(self, tree: Any) -> Any:
        return tree if self.axis_name is None else lax.pmean(tree, self.axis_name)

    def _refreshed(self, state: State, batch: Transitions, ready: Array) -> State:
        """BatchNorm's statistics, which then stay frozen for this learning and the next rollout."""
        refresh = partial(refresh_statistics, mean_over_devices=self._mean_over_devices)
        old = Pair(state.policy.params, state.critics)
        if not any(STATISTICS in variables for variables in old):
            return state
        actor, critics = lax.cond(
            ready,
            lambda: Pair(
                refresh(self.actor, old.actor, batch.obs),
                refresh(self.critics, old.critics, batch.obs, batch.action),
            ),
            lambda: old,
        )
        return state._replace(policy=state.policy._replace(params=actor), critics=critics)
