import io
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxppo
from jaxppo.errors import UsageError
from jaxppo.runs import checkpoint
from jaxppo.runs.directory import RunDirectory
from tests.commands import FIXTURES, call, latest, log_of

TREE = {"w": np.arange(6, dtype="f4").reshape(2, 3).T, "n": 3, "cache": np.ones(2)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "a.npz"
    checkpoint.write(path, TREE, {"step": 1})
    return path


def test_a_round_trip_and_numpy_alone_can_read_it(path):
    template = {"w": np.zeros((3, 2), "f4"), "n": 0, "cache": np.zeros(2)}
    np.testing.assert_equal(checkpoint.read(path).restore(template), TREE | {"cache": np.zeros(2)})
    with np.load(path) as archive:
        assert sorted(archive.files) == ["info.json", "n", "w"]


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.booleans())
def test_any_flipped_bit_or_cut_is_detected(path, where, bit, cut):
    data = bytearray(path.read_bytes())
    at = int(where * len(data))
    data[at] ^= 1 << bit
    damaged = path.with_name("b.npz")
    damaged.write_bytes(data[:at] if cut else data)
    with pytest.raises(checkpoint.DamagedError, match=r"b\.npz"):
        checkpoint.read(damaged)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"w": np.zeros((2, 3), "f4"), "n": 0}, r"w is float32 \(3, 2\), not float32 \(2, 3\)"),
        ({"n": 0}, "has w, for which"),
        ({"x": 0}, "has no x"),
    ],
)
def test_another_structure_is_refused(path, template, message):
    with pytest.raises(UsageError, match=message):
        checkpoint.read(path).restore(template)


def test_a_newer_format_is_refused(tmp_path):
    checkpoint.write(tmp_path / "a.npz", TREE, {"format": checkpoint.FORMAT + 1})
    with pytest.raises(UsageError, match="newer jaxppo"):
        checkpoint.read(tmp_path / "a.npz")


def test_a_pickle_is_never_loaded(tmp_path):
    buffer = io.BytesIO()
    np.savez(buffer, **{"w": np.array([print], object), "info.json": np.array([print], object)})
    (tmp_path / "a.npz").write_bytes(buffer.getvalue() + checkpoint._digest(buffer.getvalue()))
    with pytest.raises(ValueError, match="allow_pickle=False"):
        checkpoint.read(tmp_path / "a.npz")


def test_pruning_keeps_the_best_that_each_kept_state_would_go_back_to(tmp_path):
    directory = RunDirectory(tmp_path)
    for kind, step in [
        ("best", 1),
        ("best", 2),
        ("step", 2),
        ("step", 3),
        ("best", 4),
        ("best", 5),
        ("step", 6),
        ("best", 7),
    ]:
        directory.save(kind, TREE, {"step": step})
    assert (list(directory.saved("step")), list(directory.saved("best"))) == ([3, 6], [2, 5, 7])
    directory.cut_back(3)
    assert (list(directory.saved("step")), list(directory.saved("best"))) == ([3], [2])


@pytest.mark.parametrize("name", ["racer", "atari", "td3"])
def test_runs_of_format_1_load_and_resume(name, tmp_path):
    run = shutil.copytree(FIXTURES / "format-1" / name, tmp_path / name)
    before, lines = latest(run), log_of(run)
    assert before.info["format"] == 1
    assert jaxppo.load_policy(run).step == before.info["step"]
    call(
        "--run-dir", run, "--resume", "--total-steps", before.info["step"] + 1, "--eval-episodes", 0
    )
    assert log_of(run)[:-1] == lines
    assert latest(run).arrays["agent/updates"] == before.arrays["agent/updates"] + 1
