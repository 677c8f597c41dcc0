"""The settings of a run that is on disk, and what a command that resumes it may change."""

import logging
import math
from pathlib import Path

from jaxppo import fields
from jaxppo.envs import families
from jaxppo.errors import UsageError
from jaxppo.fields import Values
from jaxppo.settings import files
from jaxppo.settings.migrations import migrate_checkpoint, migrate_settings
from jaxppo.settings.whole import DECLARED, Settings
from jaxppo.storage.checkpoint import Checkpoint
from jaxppo.storage.directory import RunDirectory

log = logging.getLogger("jaxppo")


def read_settings(directory: RunDirectory) -> Settings:
    """Read a run's settings. If `config.json` is damaged, take those that a checkpoint holds."""
    directory.require_run()
    try:
        return read_config(directory.config)
    except UsageError as damage:
        saved = directory.latest() or directory.best()
        if saved is None or "settings" not in saved.info:
            raise
        log.warning("%s; using the settings in %s", damage, saved.path.name)
        return _from_stored(saved.info["settings"], saved.path)


def read_config(path: Path) -> Settings:
    """Read a run's `config.json`, which must be whole."""
    return _from_stored(files.read_object(path), path)


def up_to_date(saved: Checkpoint, settings: Settings) -> Checkpoint:
    """Return a checkpoint of the run with these settings, in today's format."""
    return migrate_checkpoint(saved, settings.flat())


def _from_stored(stored: Values, path: Path) -> Settings:
    try:
        values = dict(migrate_settings(stored))
        values.setdefault("target_score", math.inf)  # JSON has no infinity
        del values["format"]
        family = {family.name: family for family in families.FAMILIES}[values.pop("family")]
        settings = Settings.from_flat(family, files.parse(values))
        if missing := sorted(settings.flat().keys() - values.keys()):
            raise KeyError(missing[0])
    except KeyError as error:
        raise UsageError(f"{path} is damaged: it has no {error}") from None
    except (UsageError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None
    return settings


def resumed(stored: Settings, given: Values) -> Settings:
    """Apply what a resuming command gave, and refuse any setting that may not change."""
    before = stored.flat()
    if "env" in given:
        family, implied = families.identify(given["env"], before | given)
        if family is not stored.family:
            raise _cannot_change("env", implied["env"], before["env"])
        given = implied | given | {"env": implied["env"]}
    # What "auto" came to is the run's own.
    given = {name: value for name, value in given.items() if (name, value) != ("precision", "auto")}
    code, earlier_code = given.pop("fingerprint", ""), before["fingerprint"]
    for name, value in given.items():
        if name == "source" or value == before.get(name) or DECLARED[name].resumable:
            continue
        if name == "custom":
            raise UsageError(
                f"the run was given its own {before[name] or 'nothing'}, and is now given "
                f"{value or 'nothing'}: in Python, pass the same parts to jaxppo.run"
            )
        if not (name == "total_steps" and value > before[name]):
            raise _cannot_change(name, value, before.get(name))
    if earlier_code and not earlier_code.endswith(code):  # it is now another experiment
        given["fingerprint"] = f"{earlier_code}+{code}"
    return stored.replace(**given)


def _cannot_change(name: str, value: fields.Value, before: fields.Value) -> UsageError:
    return UsageError(
        f"cannot resume with {fields.flag(name)} {fields.spell(value)}: the run has "
        f"{fields.spell(before)}. To train its weights with other settings, use --init-from"
    )
