"""The simulator as a batch of training environments: the `jax` backend."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxppo.envs.car_racing import constants as c
from jaxppo.envs.car_racing import dashboard, dynamics, pool, preprocess, race, render, shaping
from jaxppo.envs.car_racing.config import RacingConfig
from jaxppo.envs.car_racing.race import Race
from jaxppo.envs.car_racing.track import Tracks, joint_at
from jaxppo.types import Env, TimeStep


class Episode(NamedTuple):
    race: Race
    memory: shaping.Memory
    done: Array


class State(NamedTuple):
    key: Array
    generation: Array
    age: Array  # steps since that generation of tracks came in
    episodes: Episode
    cache: pool.Pool


def make(config: RacingConfig) -> Env:
    reset, step = partial(_reset, config), jax.jit(partial(_step, config))
    return Env(config.spec, config.num_envs, True, reset, step, partial(_refresh, config))


def _reset(config: RacingConfig, key: Array) -> tuple[State, TimeStep]:
    key = jax.random.key_data(key)
    tracks = pool.first(key, pool.generation_size(config.num_envs))
    episodes, timestep = jax.jit(partial(_first_episodes, config))(tracks)
    return State(key, jnp.int32(0), jnp.int32(0), episodes, tracks), timestep


def _first_episodes(config: RacingConfig, tracks: pool.Pool) -> tuple[Episode, TimeStep]:
    def first(slot: Array) -> tuple[Episode, TimeStep]:
        episode, timestep = _begin(config, tracks, slot)
        return episode, timestep._replace(frame=observe(config, tracks.tracks, episode.race))

    return jax.vmap(first)(jnp.arange(config.num_envs) % pool.generation_size(config.num_envs))


def _refresh(config: RacingConfig, state: State) -> State:
    generation, age = (int(x) for x in jax.device_get((state.generation, state.age)))
    # By now every episode on the older generation has long ended, so it can be replaced.
    if age > 2 * c.MAX_FRAMES // config.action_repeat:
        generation += 1
        counters = jax.device_put((np.int32(generation), np.int32(0)))
        state = state._replace(generation=counters[0], age=counters[1])
    return state._replace(cache=pool.up_to(state.cache, state.key, generation))


def _step(config: RacingConfig, state: State, action: Array) -> tuple[State, TimeStep]:
    size = pool.generation_size(config.num_envs)
    # Tracks are random already, so they can be dealt in turn.
    slots = (jnp.arange(config.num_envs) + state.age) % size + state.generation % 2 * size
    episodes, timestep = jax.vmap(partial(_step_one, config, state.cache))(
        state.episodes, action, slots
    )
    return state._replace(age=state.age + 1, episodes=episodes), timestep


def _step_one(
    config: RacingConfig, tracks: pool.Pool, episode: Episode, action: Array, next_slot: Array
) -> tuple[Episode, TimeStep]:
    episode, timestep = race.choose(
        episode.done,
        _begin(config, tracks, next_slot),
        _play(config, tracks.tracks, episode, action),
    )
    return episode, timestep._replace(frame=observe(config, tracks.tracks, episode.race))


def _begin(config: RacingConfig, tracks: pool.Pool, slot: Array) -> tuple[Episode, TimeStep]:
    start = jax.tree.map(lambda x: x[slot], tracks.starts)
    no = jnp.array(False)
    episode = Episode(start, shaping.remember(_standing(tracks.tracks, start)), no)
    return episode, config.timestep(None, jnp.float32(0), no, no)


def _play(
    config: RacingConfig, tracks: Tracks, episode: Episode, action: Array
) -> tuple[Episode, TimeStep]:
    controls = config.controls(action)

    def frame(held: tuple[Race, race.Outcome], _: None) -> tuple[tuple[Race, race.Outcome], None]:
        before, so_far = held
        after, outcome = race.advance(tracks, before, controls)
        outcome = outcome._replace(reward=so_far.reward + outcome.reward)
        return race.choose(so_far.terminated | so_far.out_of_time, held, (after, outcome)), None

    no = jnp.array(False)
    nothing = race.Outcome(jnp.float32(0), no, no, no)
    (now, outcome), _ = lax.scan(frame, (episode.race, nothing), length=config.action_repeat)
    timestep = config.timestep(None, outcome.reward, outcome.terminated, outcome.out_of_time)
    memory = episode.memory
    if config.shaping:
        standing = _standing(tracks, now)
        memory, timestep = shaping.shape(config, memory, standing, timestep, outcome.finished)
    return Episode(now, memory, timestep.game_over), timestep


def _standing(tracks: Tracks, now: Race) -> shaping.Standing:
    frontier = race.first_unvisited(now)
    x, y, cos, sin, _ = joint_at(tracks, now.slot, jnp.maximum(frontier - 1, 0))
    car_x, car_y = dynamics.origin(now.car)
    lead = cos * (car_y - y) - sin * (car_x - x)
    return shaping.Standing(frontier, lead, now.rearmost, jnp.sum(~now.on_road), now.frames)


def observe(config: RacingConfig, tracks: Tracks, now: Race) -> Array:
    """What `config.preprocess` makes of the full frame, drawn directly at the policy's size."""
    view = render.View(config.frame_size, config.frame_size, preprocess.LUMA)
    if not config.dashboard_reader:
        return render.frame(tracks, now, render.Palette(), view).astype(jnp.uint8)[None]
    (scene,) = render.scenery(tracks, now, render.Palette(), view)
    return preprocess.features(scene[None] - c.SCALING_LOSS, dashboard.bar_lengths(now.car))
