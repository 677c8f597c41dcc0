"""Multi-step returns. Time is the first axis."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


@jax.jit
def gae(
    reward: Array, discount: Array, value: Array, valid: Array, lambda_: ArrayLike = 0.95
) -> Array:
    """Compute generalised advantage estimates (Schulman et al., 2016, arXiv:1506.02438).

        delta[t] = reward[t] + discount[t] * value[t + 1] - value[t]
        A[t] = delta[t] + discount[t] * lambda * A[t + 1], or 0 if row t is not valid

    The row after an episode's end holds its final observation and is not valid. So a truncated
    episode is bootstrapped from that row's value, and no credit crosses into the next episode.

    Args:
        reward: [T, ...].
        discount: [T, ...]; gamma, or 0 where the action terminated the episode.
        value: [T + 1, ...].
        valid: [T, ...].
        lambda_: 0 gives one-step errors, and 1 gives Monte Carlo returns less the value.

    Returns:
        Advantages, [T, ...].
    """
    reward, discount, value, valid = map(jnp.asarray, (reward, discount, value, valid))
    shapes = reward.shape, discount.shape, valid.shape, (len(value) - 1, *value.shape[1:])
    if len(set(shapes)) > 1:
        raise ValueError(
            "gae needs reward, discount and valid of one shape, and value with one more row, "
            f"not {reward.shape}, {discount.shape}, {valid.shape} and {value.shape}"
        )
    if reward.ndim > 1:
        return jax.vmap(gae, (1, 1, 1, 1, None), 1)(reward, discount, value, valid, lambda_)

    def earlier(advantage: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        delta, decay, is_valid = row
        advantage = jnp.where(is_valid, delta + decay * advantage, 0).astype(advantage.dtype)
        return advantage, advantage

    delta = (reward + discount * value[1:] - value[:-1]).astype(jnp.result_type(value, float))
    rows = delta, discount * lambda_, valid
    return lax.scan(earlier, jnp.zeros_like(delta[0]), rows, reverse=True)[1]
