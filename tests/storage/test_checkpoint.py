import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxppo.errors import UsageError
from jaxppo.storage import FORMAT, checkpoint

TREE = {"w": np.arange(6, dtype="f4").reshape(2, 3).T, "n": 3, "cache": np.ones(2)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "a.npz"
    checkpoint.write(path, checkpoint.arrays_of(TREE), {"step": 1})
    return path


def test_a_round_trip_and_numpy_alone_can_read_it(path):
    template = {"w": np.zeros((3, 2), "f4"), "n": 0, "cache": np.zeros(2)}
    np.testing.assert_equal(checkpoint.read(path).restore(template), TREE)
    with np.load(path) as archive:
        assert sorted(archive.files) == ["cache", "info.json", "n", "w"]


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
        ({"n": 0, "cache": np.zeros(2)}, "has w, for which"),
        ({"x": 0}, "has no x"),
    ],
)
def test_another_structure_is_refused(path, template, message):
    with pytest.raises(UsageError, match=message):
        checkpoint.read(path).restore(template)


def test_a_newer_format_is_refused(tmp_path):
    checkpoint.write(tmp_path / "a.npz", checkpoint.arrays_of(TREE), {"format": FORMAT + 1})
    with pytest.raises(UsageError, match="newer jaxppo"):
        checkpoint.read(tmp_path / "a.npz")


def test_a_pickle_is_never_loaded(tmp_path):
    buffer = io.BytesIO()
    np.savez(buffer, **{"w": np.array([print], object), "info.json": np.array([print], object)})
    (tmp_path / "a.npz").write_bytes(buffer.getvalue() + checkpoint._digest(buffer.getvalue()))
    with pytest.raises(ValueError, match="allow_pickle=False"):
        checkpoint.read(tmp_path / "a.npz")
