"""Which game an id means, under each of its usual spellings."""

import re
from typing import Any

import gymnasium

from jaxppo.envs.atari import config as atari
from jaxppo.envs.car_racing.config import ENV_ID, RacingConfig
from jaxppo.envs.config import Config
from jaxppo.envs.general.config import FROM_PYTHON, GeneralConfig
from jaxppo.errors import UsageError
from jaxppo.types import Env

GAMES: tuple[type[Config], ...] = (RacingConfig, atari.AtariConfig, GeneralConfig)
_RACING = re.compile(r"(jaxppo:)?(jaxppo/)?carracing(-v3)?")
_ATARI = re.compile(
    r"(?:ale_py:)?(ale/)?([a-z0-9_ -]+?)(?:noframeskip|deterministic)?(?:-v([045]))?"
)


def resolve(given: dict[str, Any]) -> tuple[type[Config], dict[str, Any]]:
    """The settings class for `given["env"]`, and the settings that the id itself implies.

    With `env_kwargs` a game is no longer the one that we know, and is taken like any other.
    """
    env = given["env"]
    if isinstance(env, Env):
        sizes = {"num_envs": env.num_envs, "frame_stack": env.spec.stack}
        for name in (name for name, size in sizes.items() if given.get(name, size) != size):
            raise UsageError(f"the environment's {name} is {sizes[name]}, not {given[name]}")
        return GeneralConfig, {"env": FROM_PYTHON, "source": env, "backend": "jax"} | sizes
    if callable(env):
        return GeneralConfig, {"env": FROM_PYTHON, "source": env}
    if not isinstance(env, str):
        raise UsageError(f"give an id, or a function that makes an environment, not {env}")
    spelling = "" if given.get("env_kwargs") else env.strip().lower()
    if _RACING.fullmatch(spelling.replace("_", "").replace("car-", "car")):
        return RacingConfig, {"env": ENV_ID}
    if given.get("spaces") or _is_registered_elsewhere(env.strip()):
        return GeneralConfig, {"env": env.strip()}
    games = {name.lower(): name for name in atari.game_names()}
    match = _ATARI.fullmatch(spelling)
    game = games.get(re.sub("[_ -]", "", match[2])) if match else None
    if not match or not game:
        return GeneralConfig, {"env": env.strip()}
    # Gymnasium's ids have sticky actions, but for -v4. envpool's, such as Pong-v5, have none.
    sticky = match[3] in (None, "0") or (match[3] == "5" and match[1] is not None)
    implied = {"env": f"{game}-v5", "sticky_actions": atari.STICKY if sticky else 0.0}
    return atari.AtariConfig, implied


def _is_registered_elsewhere(env_id: str) -> bool:
    """A user's own Tetris-v0 is not the Atari game."""
    entry = gymnasium.registry.get(env_id)
    return entry is not None and not str(entry.entry_point).startswith("ale_py")
