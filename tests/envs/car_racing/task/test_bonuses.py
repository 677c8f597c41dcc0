import numpy as np
import pytest

from jaxppo.envs.car_racing.task.bonuses import BonusConfig, FrameFacts, Tally, count_frame

CONFIG = BonusConfig(
    speed_bonus=0.01, road_bonus=0.1, off_road_penalty=0.5, lap_bonus=100.0, least_reward=-0.1
)


@pytest.mark.parametrize(
    ("reward", "on_road", "finished", "bonus", "stalled_frames"),
    [
        (3.0, True, False, 0.5 + 0.1, 0),
        (-0.1, False, False, 0.5 - 0.5, 8),
        (-100.0, False, False, 0.5 - 0.5 + 99.9, 8),
        (3.0, True, True, 0.5 + 0.1 + 100, 0),
    ],
)
def test_a_frames_bonus_by_hand(reward, on_road, finished, bonus, stalled_frames):
    frame = FrameFacts(reward, speed=50, on_road=np.bool_(on_road), finished=finished)
    tally = count_frame(CONFIG, Tally(bonus=0, stalled_frames=7), frame, shaped=False)
    assert tally == pytest.approx((bonus, stalled_frames))
