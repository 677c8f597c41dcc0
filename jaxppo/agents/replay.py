"""Proportional prioritized replay (Schaul et al., 2016, arXiv:1511.05952), as pure functions.

Steps are stored as [time, environment], a frame each, and stacked when they are sampled. Every
environment has a tree of sums over its priorities, so the state is the same however the
environments are split between devices. Flashbax has neither the stacking nor our episode ends.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxppo.types import SHARED, Ring, Rollout, Spec

# Children of a node. Sixteen floats are one cache line, and one vector register.
FAN = 16
# Added to each error, so that no transition is lost for good.
EPSILON = 1e-3


class Step(NamedTuple):
    frame: Array  # flat
    action: Array
    reward: Array
    terminated: Array
    first: Array  # the frame starts an episode, so the row before it leads nowhere


class Replay(NamedTuple):
    steps: Ring
    # Leaves first. Each level is [environment, node, FAN], and the last has one node.
    sums: tuple[Array, ...]
    highest: Array  # the priority that new transitions get
    ended: Array  # [environment]: the newest row holds an episode's final frame


ENV_AXES = Replay(Ring(1, SHARED), 0, SHARED, 0)  # type: ignore[arg-type]


class Transitions(NamedTuple):
    """The target for (obs, action) is reward + discount * Q(next_obs)."""

    obs: Array
    action: Array
    reward: Array
    discount: Array
    next_obs: Array


class Choice(NamedTuple):
    row: Array
    env: Array
    probability: Array


def init(spec: Spec, rows: int) -> Replay:
    def zeros(dtype: str, *shape: int) -> Array:
        return jnp.zeros((rows, spec.num_envs, *shape), dtype)

    frame, action = zeros(spec.dtype, spec.frame_size), zeros("float32", spec.action_size)
    steps = Step(frame, action, zeros("float32"), zeros("bool"), zeros("bool"))
    sums: list[Array] = []
    nodes = rows
    while not sums or nodes > 1:
        nodes = -(-nodes // FAN)
        sums.append(jnp.zeros((spec.num_envs, nodes, FAN)))
    ended = jnp.ones(spec.num_envs, bool)
    return Replay(Ring(steps, jnp.int32(0)), tuple(sums), jnp.float32(1), ended)


def add(replay: Replay, rollout: Rollout, spec: Spec, n_step: int) -> Replay:
    """Store a rollout. A row can be sampled once `n_step` more have followed it."""
    (steps, before), (length, num_envs) = replay.steps, rollout.valid.shape
    size, written = len(steps.reward), before + length
    first = jnp.concatenate([replay.ended[None], ~rollout.valid[:-1]])
    first = first if rollout.first is None else first | rollout.first
    frame = rollout.obs.reshape(length, num_envs, spec.stack, -1)[:, :, -1]
    new = Step(frame, rollout.action, rollout.reward, rollout.terminated, first)
    rows = (before + jnp.arange(length)) % size
    steps = jax.tree.map(lambda all_, x: all_.at[rows].set(x, unique_indices=True), steps, new)

    # The rows that have ripened, the newest, and the oldest, whose stacks are now overwritten.
    rows = (before - n_step + jnp.arange(min(length + n_step + spec.stack - 1, size))) % size
    age = (written - 1 - rows) % size
    usable = (age >= n_step) & (age < written) & (age <= size - spec.stack)
    priority = jnp.where(usable[:, None] & ~steps.first[(rows + 1) % size], replay.highest, 0)
    row, env = (x.ravel() for x in jnp.broadcast_arrays(rows[:, None], jnp.arange(num_envs)))
    sums = _with_leaves(replay.sums, row, env, priority.ravel())
    return Replay(Ring(steps, written), sums, replay.highest, ~rollout.valid[-1])


def total_priority(replay: Replay) -> Array:
    return replay.sums[-1].sum()


def choose(key: Array, replay: Replay, count: int) -> Choice:
    """Rows in proportion to their priorities: an environment, then a child at each level."""
    draws = jax.random.uniform(key, (len(replay.sums) + 1, count))
    totals = replay.sums[-1].sum((1, 2))
    env, priority = _pick(jnp.broadcast_to(totals, (count, len(totals))), draws[0])
    row = jnp.zeros(count, jnp.int32)
    for level, draw in zip(reversed(replay.sums), draws[1:], strict=True):
        child, priority = _pick(level.at[env, row].get(mode="promise_in_bounds"), draw)
        row = row * FAN + child
    return Choice(row, env, priority / totals.sum())


def _pick(weights: Array, draw: Array) -> tuple[Array, Array]:
    """An index in each row of `weights`, and its weight. Rounding can never pick a weight of 0."""
    size = weights.shape[1]
    before = jnp.matmul(weights, jnp.triu(jnp.ones((size, size)), 1), precision="highest")
    reached = (before <= draw[:, None] * weights.sum(1, keepdims=True)) & (weights > 0)
    index = jnp.where(reached, jnp.arange(size), 0).max(1)
    return index, jnp.take_along_axis(weights, index[:, None], 1, mode="promise_in_bounds")[:, 0]


def importance(probability: Array, beta: Array, axis_name: str | None = None) -> Array:
    """(N P(i)) ** -beta, divided by the batch's largest, which cancels N."""
    least = probability.min() if axis_name is None else lax.pmin(probability.min(), axis_name)
    return (least / probability) ** beta


def read(replay: Replay, choice: Choice, spec: Spec, n_step: int, gamma: float) -> Transitions:
    """Each sums up to `n_step` rewards, and stops at its episode's end."""
    steps, size = replay.steps.rows, len(replay.steps.rows.reward)

    def at(column: Array, offset: Array | int) -> Array:
        return column.at[(choice.row + offset) % size, choice.env].get(mode="promise_in_bounds")

    def stacked(offset: Array) -> Array:
        offsets = [offset]
        for _ in range(spec.stack - 1):
            offsets.insert(0, offsets[0] - ~at(steps.first, offsets[0]))
        rows = (choice.row[:, None] + jnp.stack(offsets, axis=1)) % size
        frames = steps.frame.at[rows, choice.env[:, None]].get(mode="promise_in_bounds")
        return frames.reshape(-1, *spec.observation_shape)

    start = taken = jnp.zeros_like(choice.row)
    reward, discount, going = 0.0 * start, 1.0 + start, start == 0
    for i in range(n_step):
        going &= ~at(steps.first, i + 1)
        reward += jnp.where(going, discount * at(steps.reward, i), 0)
        discount *= jnp.where(going, gamma * ~at(steps.terminated, i), 1)
        taken += going
    return Transitions(stacked(start), at(steps.action, 0), reward, discount, stacked(taken))


def reprioritise(replay: Replay, choice: Choice, error: Array, alpha: float) -> Replay:
    priority = (jnp.abs(error) + EPSILON) ** alpha
    sums = _with_leaves(replay.sums, choice.row, choice.env, priority)
    return replay._replace(sums=sums, highest=jnp.maximum(replay.highest, priority.max()))


def _with_leaves(
    sums: tuple[Array, ...], row: Array, env: Array, value: Array
) -> tuple[Array, ...]:
    """Parents are summed afresh, so that rounding errors cannot build up."""
    levels = []
    for level in sums:
        row, child = jnp.divmod(row, FAN)
        levels.append(level.at[env, row, child].set(value, mode="promise_in_bounds"))
        value = levels[-1].at[env, row].get(mode="promise_in_bounds").sum(1)
    return tuple(levels)
