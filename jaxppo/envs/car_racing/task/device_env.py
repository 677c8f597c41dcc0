"""The simulator as a batch of training environments, in pure JAX."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxppo.envs.car_racing.sim import constants as c
from jaxppo.envs.car_racing.sim import dashboard, dynamics, render, rules, track_pool
from jaxppo.envs.car_racing.sim.domains import DOMAINS
from jaxppo.envs.car_racing.sim.rules import Outcome, Race
from jaxppo.envs.car_racing.sim.track import Tracks, joint_at
from jaxppo.envs.car_racing.sim.track_pool import TrackPool
from jaxppo.envs.car_racing.task import bonuses, preprocess, shaping
from jaxppo.envs.car_racing.task.config import RacingConfig
from jaxppo.envs.car_racing.task.controls import to_controls
from jaxppo.large_parts import Rebuilt
from jaxppo.specs import Spec
from jaxppo.types import SHARED, Env, TimeStep


class Episode(NamedTuple):
    """The lap that one environment is driving, with what shaping remembers of it."""

    race: Race
    progress: shaping.Progress
    done: Array  # the next step starts another
    stalled_frames: Array | None  # only if the settings have bonuses


class State(NamedTuple):
    """The laps of all N environments, and the pool of tracks that they start on."""

    key: Array  # from which every generation of tracks is made
    generation: Array  # the one on which new episodes start
    age: Array  # steps since that generation came in
    episodes: Episode  # [N, ...]
    pool: Rebuilt  # a `TrackPool`


class _Frames(NamedTuple):
    """What the frames of one step have come to so far."""

    race: Race
    outcome: Outcome  # with the sum of their rewards
    tally: bonuses.Tally


def make_env(config: RacingConfig, spec: Spec) -> Env:
    """Make `config.num_envs` cars, which start each episode on a track from a pool."""
    size = track_pool.generation_size(config.num_envs)

    @jax.jit
    def first_episodes(pool: TrackPool) -> tuple[Episode, TimeStep]:
        def first(slot: Array) -> tuple[Episode, TimeStep]:
            return _with_frame(config, pool, *_begin(config, pool, slot))

        return jax.vmap(first)(jnp.arange(config.num_envs) % size)

    def reset(key: Array) -> tuple[State, TimeStep]:
        key = jax.random.key_data(key)
        pool = track_pool.first(key, size)
        episodes, timestep = first_episodes(pool)
        return State(key, jnp.int32(0), jnp.int32(0), episodes, Rebuilt(pool)), timestep

    @jax.jit
    def step(state: State, action: Array) -> tuple[State, TimeStep]:
        # Tracks are random already, so they can be dealt in turn.
        slots = (jnp.arange(len(action)) + state.age) % size + state.generation % 2 * size
        step_one = partial(_step_one, config, state.pool.value)
        episodes, timestep = jax.vmap(step_one)(state.episodes, action, slots)
        return state._replace(age=state.age + 1, episodes=episodes), timestep

    def refresh(state: State) -> State:
        generation, age = map(int, jax.device_get((state.generation, state.age)))
        # By now every episode on the older generation has long ended, so it can be replaced.
        if age > 2 * c.MAX_FRAMES // config.action_repeat:
            generation += 1
            state = state._replace(generation=state.generation + 1, age=state.age * 0)
        pool = track_pool.up_to(state.pool.value, state.key, generation)
        return state._replace(pool=Rebuilt(pool))

    axes = State._make([SHARED] * len(State._fields))._replace(episodes=0)  # type: ignore[arg-type]
    return Env(spec, config.num_envs, True, reset, step, refresh, env_axes=axes)


def _step_one(
    config: RacingConfig, pool: TrackPool, episode: Episode, action: Array, next_slot: Array
) -> tuple[Episode, TimeStep]:
    restarted = _begin(config, pool, next_slot)
    continued = _play(config, pool.tracks, episode, action)
    return _with_frame(config, pool, *rules.choose(episode.done, restarted, continued))


def _with_frame(
    config: RacingConfig, pool: TrackPool, episode: Episode, timestep: TimeStep
) -> tuple[Episode, TimeStep]:
    return episode, timestep._replace(frame=observe(config, pool.tracks, episode.race))


def _begin(config: RacingConfig, pool: TrackPool, slot: Array) -> tuple[Episode, TimeStep]:
    """Start an episode on one of the pool's tracks. The time step has no frame yet."""
    race, no = jax.tree.map(lambda x: x[slot], pool.starts), jnp.array(False)
    progress = shaping.progress_of(_standing(pool.tracks, race))
    episode = Episode(race, progress, no, jnp.int32(0) if config.has_bonuses else None)
    return episode, shaping.plain_step(config, None, jnp.float32(0), no, no)


def _play(
    config: RacingConfig, tracks: Tracks, episode: Episode, action: Array
) -> tuple[Episode, TimeStep]:
    """Hold an action for a step's frames. The time step has no frame yet."""
    controls = to_controls(config, action)

    def one_frame(before: _Frames, _: None) -> tuple[_Frames, None]:
        race, outcome = rules.advance(tracks, before.race, controls)
        tally = before.tally
        if config.has_bonuses:
            speed = jnp.hypot(race.car.vx, race.car.vy)
            facts = bonuses.FrameFacts(outcome.reward, speed, race.on_road.any(), outcome.finished)
            tally = bonuses.count_frame(config, tally, facts, config.shaping)
        outcome = outcome._replace(reward=before.outcome.reward + outcome.reward)
        was_over = before.outcome.terminated | before.outcome.out_of_time
        return rules.choose(was_over, before, _Frames(race, outcome, tally)), None

    zero, no = jnp.float32(0), jnp.array(False)
    tally = bonuses.Tally(zero if config.has_bonuses else None, episode.stalled_frames)
    start = _Frames(episode.race, Outcome(zero, finished=no, off_field=no, out_of_time=no), tally)
    (race, outcome, tally), _ = lax.scan(one_frame, start, length=config.action_repeat)

    step = shaping.plain_step(config, None, outcome.reward, outcome.terminated, outcome.out_of_time)
    progress = episode.progress
    if config.shaping:
        standing = _standing(tracks, race)
        progress, step = shaping.shape(config, progress, standing, step, outcome.finished)
    if config.has_bonuses:
        step = bonuses.pay(config, tally, step, config.reward_scale)
    return Episode(race, progress, step.game_over, tally.stalled_frames), step


def _standing(tracks: Tracks, race: Race) -> shaping.Standing:
    frontier = rules.first_unvisited(race)
    joint = joint_at(tracks, race.slot, jnp.maximum(frontier - 1, 0))
    car_x, car_y = dynamics.origin(race.car)
    lead = joint.cos * (car_y - joint.y) - joint.sin * (car_x - joint.x)
    return shaping.Standing(frontier, lead, race.rearmost, jnp.sum(~race.on_road), race.frames)


def observe(config: RacingConfig, tracks: Tracks, race: Race) -> Array:
    """Draw the policy's frame for one car: what `preprocess` would make of the game's own frame.

    Where it can be, it is drawn directly at the policy's size.
    """
    size, domain = config.frame_size, DOMAINS[config.domain]
    # At other sizes the dashboard's edge falls inside a row.
    side = size if size % 8 == 0 and config.picture != "scene" else c.FRAME_SIZE
    mix = preprocess.GREY_MIX if config.picture == "grey" else render.RGB
    look = render.Palette.of(domain), render.View(side, side, mix, domain)
    if config.dashboard_reader:
        (scene,) = render.scenery(tracks, race, *look)
        return preprocess.features(scene[None] - c.SCALING_LOSS, dashboard.bar_lengths(race.car))
    frame = render.frame(tracks, race, *look)
    if config.picture == "scene":
        frame = preprocess.sample_scene(lax.optimization_barrier(frame)[..., None], size)[0]
    planes = render.unpack(frame, mix.shape[1]).transpose(2, 0, 1)
    if len(frame) == size:
        return planes
    weights = preprocess.area_weights(size)
    return jnp.round(weights @ planes.astype(jnp.float32) @ weights.T).astype(jnp.uint8)
