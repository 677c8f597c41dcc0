"""One step of gradient descent, for any agent and on any number of devices."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxppo.agents.config import AgentConfig
from jaxppo.losses import total
from jaxppo.types import Metrics


def adam(config: AgentConfig, clip_critic_apart: bool = False) -> optax.GradientTransformation:
    limit = config.max_grad_norm
    unlimited = not isinstance(limit, Array) and limit == 0  # a sweep may trace it
    clip = optax.identity() if unlimited else optax.clip_by_global_norm(limit)
    if clip_critic_apart:
        clip = optax.partition(
            {"actor": clip, "critic": clip},
            lambda tree: {"params": {k: k if k == "critic" else "actor" for k in tree["params"]}},
        )
    return optax.chain(clip, optax.adam(config.learning_rate, eps=config.adam_epsilon))


def trainable(variables: Any) -> Any:
    return {"params": variables["params"]}


class Descent(NamedTuple):
    config: AgentConfig
    optimizer: optax.GradientTransformation
    own_rate: bool  # the optimiser is ours, and so has the learning rate of the settings
    axis_name: str | None

    def init(self, variables: Any) -> optax.OptState:
        return self.optimizer.init(trainable(variables))

    def step(
        self,
        loss: Callable[[Any], tuple[Array, Any]],
        variables: Any,
        opt_state: optax.OptState,
        progress: float,
    ) -> tuple[Any, optax.OptState, Any]:
        """`loss` gives this shard's part of the objective, and anything else, which is returned.

        Gradients are summed by hand. What differentiating a collective gives depends on
        `shard_map`'s `check_vma`, and Adam would hide a wrong scale.
        """
        params = local = trainable(variables)
        if self.axis_name is not None:
            local = lax.pcast(params, self.axis_name, to="varying")
        grads, aux = jax.grad(lambda params: loss(variables | params), has_aux=True)(local)
        steps, opt_state = self.optimizer.update(total(grads, self.axis_name), opt_state, params)
        params = optax.apply_updates(
            params, optax.tree.scale(self.config.annealing(progress), steps)
        )
        return variables | params, opt_state, aux

    def metrics(self, progress: float) -> Metrics:
        return (
            {"learning_rate": jnp.float32(self.config.rate_at(progress))} if self.own_rate else {}
        )
