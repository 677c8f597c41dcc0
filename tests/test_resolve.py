import pytest

from jaxppo import resolve


@pytest.mark.parametrize(
    ("given", "preset", "backend"),
    [
        ({"env": "CarRacing-v3"}, "racer", "jax"),
        ({"env": "CarRacing-v3", "backend": "envpool"}, "racer-cnn", "envpool"),
        ({"env": "pong"}, "atari", "envpool"),
        ({"env": "CartPole-v1"}, "vector", "subprocess"),
        ({"env": "Pendulum-v1", "agent": "td3"}, "td3", "subprocess"),
        ({"env": "benchmarks.aim:Aim-v0"}, "picture-small", "subprocess"),
        ({"env": "CarRacing-v3", "env_kwargs": {"continuous": False}}, "picture", "subprocess"),
    ],
)
def test_the_id_picks_a_preset_and_a_backend(given, preset, backend):
    settings = resolve.new_run(given)
    assert (settings.run.preset, settings.env.backend) == (preset, backend)


def test_a_presets_minibatch_gives_way_to_the_users_batch():
    assert resolve.new_run({"env": "pong", "num_envs": 1}).agent.minibatch_size == 128
    assert resolve.new_run({"env": "pong", "num_envs": 3}).agent.minibatch_size == 192
