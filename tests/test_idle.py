import pytest

from jaxppo import idle, resolve


@pytest.mark.parametrize(
    ("given", "notes"),
    [
        ({"pixels": "centred"}, ["--pixels has no effect when the agent sees a vector"]),
        ({"pixels": "motion", "preset": "racer-cnn"}, []),
        ({"value_clip": 1.0}, ["--value-clip has no effect without --clip-vloss"]),
        ({"value_clip": 1.0, "clip_vloss": True}, []),
        ({"preset": "racer-gaussian", "distribution": "beta"}, []),  # the preset's own are no news
        ({"env": "Pendulum-v1", "preset": "td3"}, []),
    ],
)
def test_a_changed_setting_that_does_nothing_is_named(given, notes):
    assert idle.notes(resolve.new_run({"env": "CarRacing-v3"} | given)) == notes
