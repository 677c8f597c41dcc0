"""An algorithm of your own: Q(lambda) as in PQN (Gallici et al., 2024, arXiv:2407.04811).

LayerNorm and many environments side by side stand in for DQN's target network and replay buffer.
`python examples/q_lambda.py RUN_DIR` solves CartPole, or resumes the run in that directory.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

import jaxppo

TOTAL_STEPS, NUM_ENVS, NUM_STEPS = 150_000, 32, 32
EPOCHS, MINIBATCHES, LEARNING_RATE = 4, 8, 3e-3
GAMMA, LAMBDA = 0.99, 0.95
# The chance of a random action falls in a line from 1, over the first part of the run.
FINAL_EPSILON, EXPLORATION_FRACTION = 0.05, 0.2


class QNetwork(nn.Module):
    """Maps observations [batch, n] to the value of each action [batch, num_actions]."""

    num_actions: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        """Apply the network."""
        for width in (64, 64):
            x = nn.relu(nn.LayerNorm()(nn.Dense(width)(x)))
        return nn.Dense(self.num_actions)(x)


class Policy(NamedTuple):
    """This is all that acting needs, and all that `jaxppo.load_policy` reads."""

    params: optax.Params
    epsilon: Array


class State(NamedTuple):
    """This is carried from one update to the next, and saved in each checkpoint."""

    policy: Policy
    opt_state: optax.OptState


def make_agent(spec: jaxppo.Spec) -> jaxppo.Agent:
    """Make Q(lambda) for environments with vector observations and discrete actions."""
    network = QNetwork(spec.action_size)
    optimizer = optax.chain(optax.clip_by_global_norm(10.0), optax.adam(LEARNING_RATE))

    def init(key: Array) -> State:
        params = network.init(key, jnp.zeros((1, *spec.observation_shape)))
        return State(Policy(params, epsilon=jnp.float32(1)), optimizer.init(params))

    def mode(policy: Policy, obs: Array) -> Array:
        return network.apply(policy.params, obs).argmax(axis=-1)

    def act(key: Array, policy: Policy, obs: Array) -> tuple[Array, None]:
        explore_key, action_key = jax.random.split(key)
        explores = jax.random.bernoulli(explore_key, policy.epsilon, (len(obs),))
        random_action = jax.random.randint(action_key, (len(obs),), 0, spec.action_size)
        return jnp.where(explores, random_action, mode(policy, obs)), None

    def loss(params: optax.Params, obs: Array, action: Array, target: Array, valid: Array) -> Array:
        q = network.apply(params, obs)[jnp.arange(len(action)), action]
        # A row that is not valid holds an episode's final observation, whose action was ignored.
        return jaxppo.losses.masked_mean((q - target) ** 2 / 2, valid)

    def update(
        key: Array, state: State, rollout: jaxppo.Rollout, last_obs: Array, progress: float
    ) -> tuple[State, dict[str, Array]]:
        # With V = max Q, the target G[t] = r[t] + gamma ((1 - lambda) V[t + 1] + lambda G[t + 1])
        # is V[t] plus the generalised advantage estimate.
        # Only termination zeroes the discount, so a time limit is bootstrapped from the final row.
        all_obs = jnp.concatenate([rollout.obs, last_obs[None]])
        value = network.apply(state.policy.params, all_obs).max(axis=-1)
        discount = jnp.where(rollout.terminated, 0.0, GAMMA)
        target = value[:-1] + jaxppo.gae(rollout.reward, discount, value, rollout.valid, LAMBDA)
        columns = rollout.obs, rollout.action, target, rollout.valid
        samples = [x.reshape(-1, *x.shape[2:]) for x in columns]
        epsilon = FINAL_EPSILON + (1 - FINAL_EPSILON) * nn.relu(1 - progress / EXPLORATION_FRACTION)

        def descend(state: State, rows: Array) -> tuple[State, Array]:
            params = state.policy.params
            error, grads = jax.value_and_grad(loss)(params, *(x[rows] for x in samples))
            updates, opt_state = optimizer.update(grads, state.opt_state)
            annealed = jax.tree.map(lambda x: (1 - progress) * x, updates)
            params = optax.apply_updates(params, annealed)
            return State(Policy(params, epsilon), opt_state), error

        rows = jnp.tile(jnp.arange(target.size), (EPOCHS, 1))
        rows = jax.random.permutation(key, rows, axis=1, independent=True)
        state, errors = jax.lax.scan(descend, state, rows.reshape(EPOCHS * MINIBATCHES, -1))
        return state, {"td_loss": errors.mean(), "epsilon": epsilon}

    return jaxppo.Agent(init=init, act=act, mode=mode, update=update, num_steps=NUM_STEPS)


def train(run_dir: str | Path, **options: object) -> dict:
    """Train on CartPole and return the run's summary. `options` are those of `jaxppo.run`."""
    options = {"total_steps": TOTAL_STEPS, "num_envs": NUM_ENVS, "resume": True} | options
    return jaxppo.run("CartPole-v1", run_dir, agent=make_agent, **options)


if __name__ == "__main__":
    train(sys.argv[1])
