"""From what the user gave to a run's whole settings: a preset, or a stored run, fills the rest."""

import dataclasses
from typing import Any

from jaxppo import agents, envs, fields, presets
from jaxppo.envs import ids
from jaxppo.envs.atari.config import AtariConfig
from jaxppo.envs.config import Config
from jaxppo.envs.general.config import GeneralConfig
from jaxppo.errors import UsageError, unknown
from jaxppo.runs.settings import CHANGEABLE, Settings, pick
from jaxppo.types import Env, Spec


def new_run(given: dict[str, Any]) -> Settings:
    if not given.get("env"):
        raise UsageError("--env is required, as in --env CarRacing-v3")
    if isinstance(given["env"], Env) and given.get("action_repeat", 1) != 1:
        raise UsageError("a JAX environment takes no action_repeat: its own step must repeat")
    game, implied = ids.resolve(given | {"spaces": {}})
    backend = (implied | given).get("backend", fields.by_name(game)["backend"].default)
    spec = None
    if game is GeneralConfig:
        given = given | {"spaces": {}}  # those in a file may be another environment's
        probe: Any = envs.configure(given["env"], **pick(game, given, but="env"))
        given, spec = given | {"spaces": probe.spaces}, probe.spec
    default = presets.default_for(game, backend, spec)
    name = given.get("preset") or ("td3" if given.get("agent") == "td3" else default)
    values = _preset(name, game, backend, spec, f"{implied['env']}; use --preset {default}")
    if (own := values.get("agent", "ppo")) != given.get("agent", own):
        raise UsageError(f"--preset {name} is for --agent {own}, not {given['agent']}")
    values |= {key: x for key, x in implied.items() if key in ("num_envs", "frame_stack")}
    values |= given | {"preset": name}
    if "minibatch_size" not in given:
        agent = agents.CONFIGS[own]
        num_envs = values.get("num_envs", fields.by_name(game)["num_envs"].default)
        size = agent(**pick(agent, values)).fitting_minibatch(max(num_envs, 1))
        values["minibatch_size"] = size
    return Settings.from_flat(values)


def _preset(
    name: str, game: type[Config], backend: str, spec: Spec | None, advice: str
) -> dict[str, Any]:
    if name not in presets.PRESETS:
        raise unknown("preset", name, presets.PRESETS)
    preset = presets.PRESETS[name]
    discrete = spec.discrete if spec else game is AtariConfig
    if discrete and preset.settings.get("agent") == "td3":
        raise UsageError(
            f"--preset {name} needs continuous actions, not the discrete ones of {advice}"
        )
    if (values := presets.settings_on(preset, game, backend)) is None:
        raise UsageError(f"--preset {name} does not fit {advice}")
    return dict(values)


def resumed_run(stored: Settings, given: dict[str, Any]) -> Settings:
    before = stored.flat()
    given = {name: value for name, value in given.items() if (name, value) != ("precision", "auto")}
    env = given.get("env", before["env"])
    if "env" in given:
        implied = ids.resolve(before | given)[1]
        given = pick(type(stored.env), implied) | given | {"env": implied["env"]}
    for name, value in given.items():
        longer = name == "total_steps" and value > before[name]
        if value != before.get(name) and name not in CHANGEABLE and not longer:
            raise UsageError(
                f"cannot resume with {fields.flag(name)} {value}: the run has {before.get(name)}. "
                "To train its weights with other settings, use --init-from"
            )
    return Settings.from_flat(before | given | {"env": env})


def with_precision(settings: Settings) -> Settings:
    """Settle `auto`, which starts JAX."""
    from jaxppo.hardware import devices

    precision = devices.resolve_precision(settings.agent.precision)
    agent = dataclasses.replace(settings.agent, precision=precision)
    return dataclasses.replace(settings, agent=agent)
