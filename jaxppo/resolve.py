"""From what the user gave to a run's whole settings: a preset, or a stored run, fills the rest."""

import dataclasses
from typing import Any

from jaxppo import envs, fields, hardware, presets
from jaxppo.envs import ids
from jaxppo.errors import UsageError, unknown
from jaxppo.runs.settings import CHANGEABLE, FIELDS, Settings


def new_run(given: dict[str, Any]) -> Settings:
    if not given.get("env"):
        raise UsageError("--env is required, as in --env CarRacing-v3")
    game, implied = ids.resolve(given["env"])
    backend = given.get("backend", implied.get("backend", FIELDS["backend"].default))
    name = given.get("preset") or presets.default_for(game, backend)
    if name not in presets.PRESETS:
        raise unknown("preset", name, presets.PRESETS)
    preset = presets.PRESETS[name]
    if preset.game is not game:
        fitting = ", ".join(key for key, other in presets.PRESETS.items() if other.game is game)
        raise UsageError(f"--preset {name} does not fit {implied['env']}; use one of {fitting}")
    values = preset.settings | preset.on_backend.get(backend, {}) | given
    values["preset"] = name
    if "minibatch_size" not in given:
        values["minibatch_size"] = _fitting_minibatch(values)
    return Settings.from_flat(values)


def _fitting_minibatch(values: dict[str, Any]) -> int:
    """The preset's size, or the largest below it that divides the user's batch."""
    batch = Settings.from_flat(values | {"minibatch_size": 1}).batch_size
    most = values.get("minibatch_size", FIELDS["minibatch_size"].default)
    size = next(size for size in range(most, 0, -1) if batch % size == 0)
    # A far smaller one would be another recipe: leave it to be refused, with the numbers.
    return size if size * 4 >= min(most, batch) else most


def resumed_run(stored: Settings, given: dict[str, Any]) -> Settings:
    before = stored.flat()
    given = {name: value for name, value in given.items() if (name, value) != ("precision", "auto")}
    if "env" in given:
        implied = ids.resolve(given.pop("env"))[1]
        given = {
            name: implied[name] for name in ("env", "sticky_actions") if name in implied
        } | given
    for name, value in given.items():
        longer = name == "total_steps" and value > before[name]
        if value != before.get(name) and name not in CHANGEABLE and not longer:
            raise UsageError(
                f"cannot resume with {fields.flag(name)} {value}: the run has {before.get(name)}. "
                "To train its weights with other settings, use --init-from"
            )
    return Settings.from_flat(before | given)


def on_this_machine(settings: Settings) -> Settings:
    """Check the backend, start JAX on the chosen device, and settle the precision."""
    envs.require_backend(settings.env)
    hardware.select_device(settings.run.device)
    precision = hardware.resolve_precision(settings.ppo.precision)
    return dataclasses.replace(settings, ppo=dataclasses.replace(settings.ppo, precision=precision))
