"""Atari's ids, and its task.

`emulator` is imported only inside functions, since loading it takes time that other runs can save.
"""

import re
from functools import partial

import gymnasium
import numpy as np

from jaxppo.envs.atari.config import SCREEN_ROWS, STICKY, AtariConfig
from jaxppo.envs.atari.envpool_games import EnvPoolGames
from jaxppo.envs.atari.lives import EpisodicLives
from jaxppo.envs.backends.batch import HostBatch, as_env
from jaxppo.envs.backends.gymnasium_batch import GymnasiumBatch
from jaxppo.envs.backends.host_env import HostTask
from jaxppo.envs.task import EnvLike, Family, Task
from jaxppo.errors import UsageError
from jaxppo.fields import Values
from jaxppo.specs import Spec
from jaxppo.types import Env

# After a lost life or point, these stand still for good unless FIRE is pressed, whatever else is.
# Games in which FIRE is itself the move, such as Bowling and Blackjack, are left to the policy.
WAIT_FOR_A_SERVE = "Breakout", "DonkeyKong", "Gopher", "Kaboom", "Tennis", "YarsRevenge"

_ID = re.compile(
    r"(?:ale_py:)?(?P<ale>ale/)?(?P<game>[a-z0-9_ -]+?)(?:noframeskip|deterministic)?"
    r"(?:-v(?P<version>[045]))?"
)


def _recognise(env: EnvLike, given: Values) -> Values | None:
    """With `env_kwargs` a game is no longer the one that we know, and is taken like any other."""
    if not isinstance(env, str) or given.get("env_kwargs"):
        return None
    registered = gymnasium.registry.get(env.strip())
    if registered and not str(registered.entry_point).startswith("ale_py"):
        return None  # a user's own Tetris-v0 is not the Atari game
    if not (match := _ID.fullmatch(env.strip().lower())):
        return None
    from jaxppo.envs.atari import emulator

    games = {name.lower(): name for name in emulator.game_names()}
    if not (game := games.get(re.sub("[_ -]", "", match["game"]))):
        return None
    # Gymnasium's ids have sticky actions, but for -v4. envpool's, such as Pong-v5, have none.
    version = match["version"]
    is_sticky = version in (None, "0") or (version == "5" and match["ale"] is not None)
    return {"env": f"{game}-v5", "sticky_actions": STICKY if is_sticky else 0.0}


def _inspect(values: Values) -> Values:
    """envpool cannot show the whole of a tall screen, so such a game runs on Gymnasium."""
    from jaxppo.envs.atari import emulator

    is_tall = emulator.facts_of(values["env"]).screen_rows > SCREEN_ROWS
    return {"backend": "subprocess"} if is_tall and not values.get("crop_screen") else {}


def _task(config: AtariConfig) -> Task:
    from jaxppo.envs.atari import emulator

    facts, size = emulator.facts_of(config.env), config.frame_size
    is_tall = facts.screen_rows > SCREEN_ROWS
    if is_tall and config.backend == "envpool" and not config.crop_screen:
        raise UsageError(
            f"envpool would hide the last {facts.screen_rows - SCREEN_ROWS} rows of {config.env}'s "
            "screen; use --backend subprocess, or accept that with --crop-screen"
        )
    spec = Spec((1, size, size), facts.num_actions, True, config.frame_stack, config.num_envs)
    host = HostTask(
        spec=spec,
        make=partial(emulator.make_game, config),
        wrap=partial(emulator.AtariHostEnv, config),
        env_action=np.ndarray.tolist,
        info_names=("lives",),
    )

    def build(num_envs: int) -> Env:
        on_envpool = config.backend == "envpool"
        games: HostBatch
        games = EnvPoolGames(config) if on_envpool else GymnasiumBatch(host, config, num_envs)
        return as_env(EpisodicLives(config, games, facts.fire_action), spec, num_envs)

    waits = config.env.removesuffix("-v5") in WAIT_FOR_A_SERVE
    serves = waits if config.auto_serve is None else config.auto_serve
    serve_action = facts.fire_action if serves else None
    conditions = (
        f"no shaping, sticky actions {config.sticky_actions:g}, skip {config.action_repeat}"
    )
    if is_tall and config.crop_screen:
        conditions += f", screen cropped to {SCREEN_ROWS} rows"
    if serve_action is not None:
        conditions += ", FIRE pressed when the screen stands still"
    return Task(
        spec=spec,
        preprocess=partial(emulator.preprocess, config),
        env_action=lambda action: action.tolist(),
        build=build,
        on_gymnasium=lambda: host,
        bytes_per_env=lambda: 4e6 if config.backend == "envpool" else 8e6,  # measured, rounded up
        conditions=conditions,
        default_actions="sample",
        serve_action=serve_action,
    )


FAMILY = Family("atari", "Atari", AtariConfig, _recognise, _task, _inspect)
