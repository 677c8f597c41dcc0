import numpy as np

from jaxppo.envs.car_racing.task.controls import to_controls
from jaxppo.envs.families import configure


def test_both_ends_of_each_control_are_reachable():
    config = configure("CarRacing-v3", steering_range=1.0, brake_range=1.0, gas_bias=0.5)
    controls = to_controls(config, np.array([[-1, -1], [0, 0], [1, 1], [9, -9]], "f4"))
    assert controls.tolist() == [[-1, 0, 1], [0, 0.5, 0], [1, 1, 0], [1, 0, 1]]


def test_three_axes_are_scaled_to_the_games_bounds():
    config = configure("CarRacing-v3", action_map="box")
    controls = to_controls(config, np.array([[-1] * 3, [0] * 3, [1] * 3], "f4"))
    assert controls.tolist() == [[-1, 0, 0], [0, 0.5, 0.5], [1, 1, 1]]
