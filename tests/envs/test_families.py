import pytest

from jaxppo.envs.families import configure


@pytest.mark.parametrize(
    ("spelling", "name", "sticky"),
    [
        ("Pong-v5", "Pong-v5", 0),
        ("ALE/Pong-v5", "Pong-v5", 0.25),
        ("ale_py:ALE/Pong-v5", "Pong-v5", 0.25),
        ("PongNoFrameskip-v4", "Pong-v5", 0),
        ("PongDeterministic-v0", "Pong-v5", 0.25),
        ("pong", "Pong-v5", 0.25),
        ("space_invaders", "SpaceInvaders-v5", 0.25),
        (" carracing-v3", "CarRacing-v3", None),
    ],
)
def test_spellings(spelling, name, sticky):
    config = configure(spelling)
    assert (config.env, getattr(config, "sticky_actions", None)) == (name, sticky)
