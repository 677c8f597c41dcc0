from jaxppo.runs.metrics import Window


def test_a_log_point_weighs_its_episodes_equally():
    window = Window({})
    for count, mean in ((1, 10.0), (0, float("nan")), (3, 2.0)):
        window.add({"episodes": count, "episode_return": mean, "episode_length": 1, "lives": 0})
    assert window.take()["episode_return"] == window.take()["episode_return"] == 4
