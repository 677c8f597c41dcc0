"""A loss of your own: PPO whose shared features must also reconstruct the observation.

`python examples/auxiliary_loss.py RUN_DIR` trains it on CartPole, or resumes the run in that
directory. The new term is logged beside PPO's own, as `reconstruction_loss` in `metrics.jsonl`.
"""

import sys
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

import jaxppo
from jaxppo import ppo
from jaxppo.distributions import Categorical

TOTAL_STEPS, NUM_ENVS = 60_000, 32
RECONSTRUCTION_COEF = 0.1
# `jaxppo.run` passes no settings to an agent of your own, so PPO's are all given here.
CONFIG = ppo.Config(
    num_steps=32,
    minibatch_size=256,
    update_epochs=10,
    learning_rate=1e-3,
    gamma=0.99,
    gae_lambda=0.95,
    norm_obs=True,
    norm_reward=True,
)


class Network(nn.Module):
    """A policy, a value and a decoder read the same features of a vector observation."""

    observation_size: int
    num_actions: int

    def setup(self) -> None:
        """Declare the layers, which both methods share."""
        self.torso = nn.Sequential([nn.Dense(64), nn.tanh, nn.Dense(64), nn.tanh])
        # Small weights make the first policy nearly uniform.
        self.logits = nn.Dense(self.num_actions, kernel_init=nn.initializers.orthogonal(0.01))
        self.value = nn.Dense(1)
        self.decoder = nn.Dense(self.observation_size)

    def __call__(self, obs: Array) -> tuple[Categorical, Array]:
        """Map observations [batch, n] to the policy's distributions, and to values [batch]."""
        if self.is_initializing():
            # PPO initialises through this method, and Flax makes weights only for layers that run.
            self.reconstruct(obs)
        features = self.torso(obs)
        return Categorical.from_head(self.logits(features)), self.value(features)[:, 0]

    def reconstruct(self, obs: Array) -> Array:
        """Predict observations [batch, n] from their own features."""
        return self.decoder(self.torso(obs))


def make_agent(spec: jaxppo.Spec) -> jaxppo.Agent:
    """Make PPO with the auxiliary loss, for vector observations and discrete actions."""
    (observation_size,) = spec.observation_shape
    network = Network(observation_size, spec.action_size)

    def loss(
        params: optax.Params, batch: ppo.Minibatch, forward: ppo.Forward, config: ppo.Config
    ) -> tuple[Array, dict[str, Array]]:
        """Add the reconstruction's squared error to PPO's loss, and to the logged terms."""
        ppo_term, metrics = ppo.ppo_loss(params, batch, forward, config)
        # `batch.obs` is the network's input, so `norm_obs` has standardised it already.
        predicted = network.apply(params, batch.obs, method=Network.reconstruct)
        # Unlike `jnp.mean`, `batch.mean` leaves out the rows that are not valid.
        error = batch.mean(jnp.square(predicted - batch.obs).mean(axis=-1))
        return ppo_term + RECONSTRUCTION_COEF * error, metrics | {"reconstruction_loss": error}

    return ppo.make(spec, CONFIG, network=network, loss=loss)


def train(run_dir: str | Path, **options: object) -> dict:
    """Train on CartPole and return the run's summary. `options` are those of `jaxppo.run`."""
    options = {"total_steps": TOTAL_STEPS, "num_envs": NUM_ENVS, "resume": True} | options
    return jaxppo.run("CartPole-v1", run_dir, agent=make_agent, **options)


if __name__ == "__main__":
    train(sys.argv[1])
