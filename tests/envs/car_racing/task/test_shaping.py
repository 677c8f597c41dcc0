import numpy as np
import pytest

from jaxppo import TimeStep
from jaxppo.envs.car_racing.task import shaping

CONFIG = shaping.ShapingConfig(reward_scale=1.0, grass_penalty=0.5, lost_lap_penalty=30.0)


@pytest.mark.parametrize(
    ("frontier", "rearmost", "wheels_off", "frames", "finished", "expected"),
    [
        (13, 11, 0, 54, False, (10, False, False)),
        (13, 11, 2, 54, False, (9, False, False)),
        (10, 11, 0, 54, False, (-30, True, False)),  # a tile was skipped
        (10, 150, 0, 54, False, (0, False, False)),  # on a stretch that crosses this one
        (10, 9, 0, 130, False, (-30, True, False)),  # stalled
        (13, 11, 0, 54, True, (10, False, True)),  # the finish is bootstrapped
    ],
)
def test_shaping_by_hand(frontier, rearmost, wheels_off, frames, finished, expected):
    before, finished = shaping.Progress(10.0, 10, 50), np.bool_(finished)
    standing = shaping.Standing(frontier, np.float64(0), rearmost, wheels_off, frames)
    raw = TimeStep(None, 0.0, finished, np.False_, 7.0, finished)
    _, step = shaping.shape(CONFIG, before, standing, raw, finished)
    assert (step.reward, step.terminated, step.truncated) == pytest.approx(expected)
    assert step.raw_reward == 7
