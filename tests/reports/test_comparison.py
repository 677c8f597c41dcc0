import cv2
import numpy as np
import pytest

from jaxppo import plot
from jaxppo.reports import comparison
from tests.commands import call, log_of, refusal

CARTPOLE = ["--env", "CartPole-v1", "--backend", "sync", "--num-envs", 2]
CARTPOLE += ["--total-steps", 256, "--eval-episodes", 0]


def test_plot_groups_seeds_and_names_what_differs(tmp_path, capsys):
    call(*CARTPOLE, "--num-seeds", 2, "--run-dir", tmp_path / "a")
    call(*CARTPOLE, "--gamma", 0.5, "--run-dir", tmp_path / "b")
    capsys.readouterr()
    call(tmp_path / "a", tmp_path / "b", "--out", tmp_path / "out.png", command=plot)
    _, first, second, *_ = (x.split() for x in capsys.readouterr().out.splitlines())
    assert first[:6] == ["CartPole-v1", "vector", "--gamma", "0.99", "2", "256"]
    assert second[:6] == ["CartPole-v1", "vector", "--gamma", "0.5", "1", "256"]
    finals = [log_of(tmp_path / "a" / f"seed-{i}")[-1]["episode_return"] for i in range(2)]
    assert float(first[7]) == pytest.approx(np.mean(finals), abs=0.06)
    assert cv2.imread(str(tmp_path / "out.png")).std() > 0
    assert "holds none" in refusal(capsys, tmp_path / "nothing", command=plot)


def test_the_interval_is_students():
    assert comparison.half_interval([1, 2, 3, 4]) == pytest.approx(3.182 * 1.291 / 2, rel=1e-3)
