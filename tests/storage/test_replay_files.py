"""A replay through checkpoints."""

import signal

import numpy as np
import pytest

from jaxppo.training.run import Run
from tests.commands import TINY, assert_same_state, call, log_of, refusal

# The replay holds 24 rows, and an iteration adds 8.
TD3 = [*TINY, "--preset", "td3", "--buffer-size", 96, "--learning-starts", 0, "--device", "cpu"]
TD3 += ["--updates-per-step", 0.1, "--total-steps", 320, "--checkpoint-seconds", 0, "--resume"]


def rows_in(path):
    return [x.stem.replace("0" * 10, "") for x in sorted(path.glob("checkpoints/rows-*"))]


def test_a_resumed_replay_is_whole_and_only_new_rows_are_written(tmp_path, monkeypatch, capsys):
    alone, stopped = tmp_path / "alone", tmp_path / "stopped"
    call(*TD3, "--run-dir", alone)
    assert rows_in(alone) == [f"rows-{i}-{i + 8}" for i in (48, 56, 64, 72)]

    def observe(self, *result, observe=Run.observe):
        observe(self, *result)
        self.session.signals.pending = signal.SIGTERM if self.step == 192 else None

    with monkeypatch.context() as patch:
        patch.setattr(Run, "observe", observe)
        assert "saved step 192" in refusal(capsys, *TD3, "--run-dir", stopped)
    # The state before the damaged one needs rows that the newer had overwritten.
    next(stopped.glob("checkpoints/rows-*48.npz")).write_bytes(b"")
    call(*TD3, "--run-dir", stopped)
    assert_same_state(alone, stopped)
    losses = [[line["value_loss"] for line in log_of(path)] for path in (alone, stopped)]
    np.testing.assert_array_equal(*losses)

    next(alone.glob("checkpoints/rows-*64.npz")).unlink()
    longer = [*TD3, "--total-steps", 640, "--run-dir", alone]
    assert "lacks the replay's rows from 56" in refusal(capsys, *longer)
    assert len(rows_in(alone)) == 3


@pytest.mark.parametrize("backend", ["sync", "envpool"])
def test_td3_trains_and_resumes_on_a_host_backend(backend, tmp_path):
    plain = ["--shaping", "false", "--dashboard-reader", "false", "--backend", backend]
    plain += ["--conv-channels", 2, "--conv-kernels", 4, "--conv-strides", 4, "--frame-stack", 2]
    for steps in (32, 64):
        call(*TD3, *plain, "--total-steps", steps, "--run-dir", tmp_path)
    assert [line["updates"] for line in log_of(tmp_path)] == [3, 6]
    with np.load(tmp_path / "checkpoints" / f"rows-{8:012}-{16:012}.npz") as rows:
        assert rows["first"][0].all()
