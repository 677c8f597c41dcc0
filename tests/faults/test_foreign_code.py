"""A run or a file of weights from someone else never chooses what code runs."""

import contextlib
import importlib
import json
import shutil
import sys

import gymnasium
import pytest

import jaxppo
from jaxppo import convert, evaluate, plot
from jaxppo.errors import JaxppoError
from tests.commands import SIZES, call, latest, refusal
from tests.faults.sample_envs import SCORE, Steady
from tests.faults.support import failure, flags, snapshot, strict_json
from tests.faults.torch_files import LENET, lenet_files, save_encoder

MODULE, NAME = "their_module", "Theirs-v0"
ENV = f"{MODULE}:{NAME}"
SOURCE = f"""
import pathlib

import gymnasium

pathlib.Path(__file__).with_name("imported").touch()
gymnasium.register("{NAME}", entry_point="tests.faults.sample_envs:Steady")
"""


def forget_module():
    sys.modules.pop(MODULE, None)
    gymnasium.registry.pop(NAME, None)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The run as its author made it."""
    folder = tmp_path_factory.mktemp("author")
    (folder / f"{MODULE}.py").write_text(SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        call(*flags(ENV, folder / "run"))
    forget_module()
    return folder / "run"


@pytest.fixture
def theirs(original, tmp_path, monkeypatch):
    """A copy that holds the module, and is on the path as it would be after a `cd` into it."""
    run = shutil.copytree(original, tmp_path / "run")
    (run / f"{MODULE}.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(run)
    yield run
    forget_module()


def was_imported(run):
    return (run / "imported").exists()


def drop_spaces(run):
    config = json.loads((run / "config.json").read_text())
    config.pop("spaces", None)
    (run / "config.json").write_text(json.dumps(config))


def assert_refused_with_the_flag(capsys, run, *args, **command):
    """Both with the recorded spaces and without them."""
    config = (run / "config.json").read_bytes()
    for _ in range(2):
        before = snapshot(run)
        assert f"--env {ENV}" in refusal(capsys, *args, **command)
        assert not was_imported(run)
        assert snapshot(run) == before
        drop_spaces(run)
    (run / "config.json").write_bytes(config)


def test_evaluate_imports_a_module_only_when_the_user_names_it(theirs, capsys):
    args = [theirs, "--episodes", 1, "--json"]
    assert_refused_with_the_flag(capsys, theirs, *args, command=evaluate)
    call(*args, "--env", ENV, command=evaluate)
    assert strict_json(capsys.readouterr().out)["mean"] == SCORE


def test_evaluate_needs_no_flag_once_the_user_has_imported_the_module(theirs, capsys):
    args = [theirs, "--episodes", 1, "--json"]
    assert f"--env {ENV}" in refusal(capsys, *args, command=evaluate)
    importlib.import_module(MODULE)
    call(*args, command=evaluate)
    assert strict_json(capsys.readouterr().out)["mean"] == SCORE


def test_resuming_imports_a_module_only_when_the_user_names_it(theirs, capsys):
    args = ["--run-dir", theirs, "--resume", "--total-steps", 64]
    assert_refused_with_the_flag(capsys, theirs, *args)
    call(*args, "--env", ENV)
    assert latest(theirs).info["step"] == 64


def test_a_config_imports_a_module_only_when_the_user_names_it(theirs, tmp_path, capsys):
    args = ["--config", theirs / "config.json", "--run-dir", tmp_path / "mine"]
    assert_refused_with_the_flag(capsys, theirs, *args)
    call(*args, "--env", ENV)
    assert latest(tmp_path / "mine").info["step"] == 32


def test_the_settings_in_a_checkpoint_import_nothing_either(theirs, capsys):
    (theirs / "config.json").write_text("{}")
    assert f"--env {ENV}" in failure(capsys, theirs, command=evaluate)[-1]
    resume = ["--run-dir", theirs, "--resume", "--total-steps", 64]
    assert f"--env {ENV}" in failure(capsys, *resume)[-1]
    assert not was_imported(theirs)


@pytest.mark.parametrize("reader", ["load_policy", "plot", "--init-from"])
def test_reading_a_run_imports_nothing_with_or_without_its_spaces(theirs, tmp_path, reader):
    read = {
        "load_policy": lambda _: jaxppo.load_policy(theirs),
        "plot": lambda name: call(theirs, "--out", tmp_path / f"{name}.png", command=plot),
        "--init-from": lambda name: call(*flags(Steady, tmp_path / name, init_from=theirs)),
    }[reader]
    read("with")
    assert not was_imported(theirs)
    drop_spaces(theirs)
    with contextlib.suppress(JaxppoError):
        read("without")
    assert not was_imported(theirs)


@pytest.fixture
def pretend_torch(monkeypatch):
    """Gives torch another version, and returns the list of the files that it then loads."""
    torch, loaded = pytest.importorskip("torch"), []

    def load(file, *args, load=torch.load, **keywords):
        loaded.append(file)
        return load(file, *args, **keywords)

    def pretend(version):
        monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
        monkeypatch.setattr(torch, "load", load)
        return loaded

    return pretend


def test_convert_refuses_a_torch_that_can_run_a_files_code(tmp_path, capsys, pretend_torch):
    args = [*lenet_files(tmp_path), *LENET, "--run-dir", tmp_path / "run"]
    for version in ("1.13.1", "2.5.1+cu121", "2.9.1"):
        loaded = pretend_torch(version)
        assert version.partition("+")[0] in refusal(capsys, *args, command=convert)
        assert not loaded
        assert not (tmp_path / "run").exists()
    pretend_torch("2.10.0+cpu")
    call(*args, command=convert)
    assert latest(tmp_path / "run").info["step"] == 0


def test_an_encoders_file_is_not_loaded_by_such_a_torch(tmp_path, capsys, pretend_torch):
    save_encoder(tmp_path / "encoder.pt")
    loaded = pretend_torch("2.9.1")
    args = ["--env", "CarRacing-v3", "--preset", "racer-latent", *SIZES, "--total-steps", 32]
    args += ["--encoder-path", tmp_path / "encoder.pt", "--run-dir", tmp_path / "run"]
    assert "2.9.1" in refusal(capsys, *args)
    assert not loaded
