"""The simulator as a batch of training environments: the `jax` backend."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxppo.envs.car_racing import preprocess, shaping
from jaxppo.envs.car_racing.config import RacingConfig
from jaxppo.envs.car_racing.sim import constants as c
from jaxppo.envs.car_racing.sim import dashboard, dynamics, render, rules, track_pool
from jaxppo.envs.car_racing.sim.domains import DOMAINS
from jaxppo.envs.car_racing.sim.rules import Race
from jaxppo.envs.car_racing.sim.track import Tracks, joint_at
from jaxppo.types import SHARED, Env, TimeStep


class Episode(NamedTuple):
    race: Race
    memory: shaping.Memory
    done: Array
    idle: Array | None  # of `shaping.Tally`, if the settings keep one


class State(NamedTuple):
    key: Array
    generation: Array
    age: Array  # steps since that generation of tracks came in
    episodes: Episode
    cache: track_pool.TrackPool


def make(config: RacingConfig) -> Env:
    reset = partial(_reset, config, jax.jit(partial(_first_episodes, config)))
    step = jax.jit(partial(_step, config))
    axes = State(SHARED, SHARED, SHARED, 0, SHARED)  # type: ignore[arg-type]
    refresh = partial(_refresh, config)
    return Env(config.spec, config.num_envs, True, reset, step, refresh, env_axes=axes)


def _reset(config: RacingConfig, first_episodes: Any, key: Array) -> tuple[State, TimeStep]:
    key = jax.random.key_data(key)
    tracks = track_pool.first(key, track_pool.generation_size(config.num_envs))
    episodes, timestep = first_episodes(tracks)
    return State(key, jnp.int32(0), jnp.int32(0), episodes, tracks), timestep


def _first_episodes(config: RacingConfig, tracks: track_pool.TrackPool) -> tuple[Episode, TimeStep]:
    def first(slot: Array) -> tuple[Episode, TimeStep]:
        episode, timestep = _begin(config, tracks, slot)
        return episode, timestep._replace(frame=observe(config, tracks.tracks, episode.race))

    return jax.vmap(first)(
        jnp.arange(config.num_envs) % track_pool.generation_size(config.num_envs)
    )


def _refresh(config: RacingConfig, state: State) -> State:
    generation, age = (int(x) for x in jax.device_get((state.generation, state.age)))
    # By now every episode on the older generation has long ended, so it can be replaced.
    if age > 2 * c.MAX_FRAMES // config.action_repeat:
        generation += 1
        state = state._replace(generation=state.generation + 1, age=state.age * 0)
    return state._replace(cache=track_pool.up_to(state.cache, state.key, generation))


def _step(config: RacingConfig, state: State, action: Array) -> tuple[State, TimeStep]:
    size = track_pool.generation_size(config.num_envs)
    # Tracks are random already, so they can be dealt in turn.
    slots = (jnp.arange(len(action)) + state.age) % size + state.generation % 2 * size
    episodes, timestep = jax.vmap(partial(_step_one, config, state.cache))(
        state.episodes, action, slots
    )
    return state._replace(age=state.age + 1, episodes=episodes), timestep


def _step_one(
    config: RacingConfig,
    tracks: track_pool.TrackPool,
    episode: Episode,
    action: Array,
    next_slot: Array,
) -> tuple[Episode, TimeStep]:
    episode, timestep = rules.choose(
        episode.done,
        _begin(config, tracks, next_slot),
        _play(config, tracks.tracks, episode, action),
    )
    return episode, timestep._replace(frame=observe(config, tracks.tracks, episode.race))


def _begin(
    config: RacingConfig, tracks: track_pool.TrackPool, slot: Array
) -> tuple[Episode, TimeStep]:
    start = jax.tree.map(lambda x: x[slot], tracks.starts)
    no = jnp.array(False)
    idle = jnp.int32(0) if config.tallies else None
    episode = Episode(start, shaping.remember(_standing(tracks.tracks, start)), no, idle)
    return episode, config.timestep(None, jnp.float32(0), no, no)


def _play(
    config: RacingConfig, tracks: Tracks, episode: Episode, action: Array
) -> tuple[Episode, TimeStep]:
    controls = config.controls(action)

    def frame(held: tuple[Race, rules.Outcome, Any], _: None) -> tuple[Any, None]:
        before, so_far, tally = held
        after, outcome = rules.advance(tracks, before, controls)
        if config.tallies:
            car = jnp.hypot(after.car.vx, after.car.vy), after.on_road.any()
            tally = shaping.count(config, tally, outcome.reward, *car, outcome.finished)
        outcome = outcome._replace(reward=so_far.reward + outcome.reward)
        over = so_far.terminated | so_far.out_of_time
        return rules.choose(over, held, (after, outcome, tally)), None

    zero, no = jnp.float32(0), jnp.array(False)
    tally = shaping.Tally(zero if config.tallies else None, episode.idle)
    first = episode.race, rules.Outcome(zero, no, no, no), tally
    (now, outcome, tally), _ = lax.scan(frame, first, length=config.action_repeat)
    timestep = config.timestep(None, outcome.reward, outcome.terminated, outcome.out_of_time)
    memory = episode.memory
    if config.shaping:
        standing = _standing(tracks, now)
        memory, timestep = shaping.shape(config, memory, standing, timestep, outcome.finished)
    if config.tallies:
        timestep = shaping.settle(config, tally, timestep)
    return Episode(now, memory, timestep.game_over, tally.idle), timestep


def _standing(tracks: Tracks, now: Race) -> shaping.Standing:
    frontier = rules.first_unvisited(now)
    x, y, cos, sin, _ = joint_at(tracks, now.slot, jnp.maximum(frontier - 1, 0))
    car_x, car_y = dynamics.origin(now.car)
    lead = cos * (car_y - y) - sin * (car_x - x)
    return shaping.Standing(frontier, lead, now.rearmost, jnp.sum(~now.on_road), now.frames)


def observe(config: RacingConfig, tracks: Tracks, now: Race) -> Array:
    """What `config.preprocess` makes of the full frame, if possible drawn at the policy's size."""
    size, domain = config.frame_size, DOMAINS[config.domain]
    # At other sizes the dashboard's edge falls inside a row.
    side = size if size % 8 == 0 and config.picture != "scene" else c.FRAME_SIZE
    mix = preprocess.GREY_MIX if config.picture == "grey" else render.RGB
    look = render.Palette.of(domain), render.View(side, side, mix, domain)
    if config.dashboard_reader:
        (scene,) = render.scenery(tracks, now, *look)
        return preprocess.features(scene[None] - c.SCALING_LOSS, dashboard.bar_lengths(now.car))
    frame = render.frame(tracks, now, *look)
    if config.picture == "scene":
        frame = preprocess.sample_scene(lax.optimization_barrier(frame)[..., None], size)[0]
    planes = render.unpack(frame, mix.shape[1]).transpose(2, 0, 1)
    if len(frame) == size:
        return planes
    weights = preprocess.area_weights(size)
    return jnp.round(weights @ planes.astype(jnp.float32) @ weights.T).astype(jnp.uint8)
