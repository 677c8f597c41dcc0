"""A stored run keeps its meaning, whatever becomes of the defaults and the presets."""

import dataclasses
import json

import pytest

from jaxppo import fields, presets
from jaxppo.errors import UsageError
from jaxppo.settings.stored import read_config, read_settings
from jaxppo.storage.directory import RunDirectory
from jaxppo.training.planning import plan
from tests.commands import FIXTURES


@pytest.mark.parametrize("name", ["new", "racer", "atari", "td3"])
def test_no_value_comes_from_a_default_or_a_preset(name, finished_run, monkeypatch):
    path = finished_run if name == "new" else FIXTURES / "format-1" / name
    before = read_settings(RunDirectory(path))
    for group in before.groups:
        for field in dataclasses.fields(group):
            if field.name in fields.declarations(group):
                monkeypatch.setattr(field, "default", "changed")
                monkeypatch.setitem(group.__init__.__kwdefaults__, field.name, "changed")
    monkeypatch.delitem(presets.PRESETS, before.run.preset)
    assert read_config(path / "config.json") == before
    assert plan({}, path, resume=True, num_seeds=1).jobs[0].settings == before


def test_any_missing_setting_is_named_and_then_taken_from_a_checkpoint(run, caplog):
    directory = RunDirectory(run)
    whole, stored = read_settings(directory), json.loads(directory.config.read_text())
    for name in stored.keys() - {"format"}:
        directory.config.write_text(json.dumps({x: y for x, y in stored.items() if x != name}))
        with pytest.raises(UsageError, match=f"config.json is damaged: it has no '{name}'"):
            read_config(directory.config)
        assert read_settings(directory) == whole
    assert "using the settings in step-000000000320.npz" in caplog.text
