from jaxppo.training.logger import EpisodeMeans


def test_a_log_point_weighs_its_episodes_equally():
    means = EpisodeMeans({})
    for count, mean in ((1, 10.0), (0, float("nan")), (3, 2.0)):
        means.add({"episodes": count, "episode_return": mean, "episode_length": 1}, info_names=())
    assert means.take()["episode_return"] == means.take()["episode_return"] == 4
