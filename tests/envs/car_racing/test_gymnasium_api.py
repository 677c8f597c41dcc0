import gymnasium
import numpy as np
import pytest
from gymnasium.error import InvalidAction
from gymnasium.utils.env_checker import check_env

from benchmarks.mirror import pixel_error

OURS = "jaxppo:jaxppo/CarRacing-v3"
OPTIONS = [{}, {"continuous": False}, {"domain_randomize": True}]


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("options", OPTIONS)
def test_gymnasiums_checker(options):
    check_env(gymnasium.make(OURS, **options).unwrapped)


@pytest.mark.parametrize("options", OPTIONS)
def test_equal_seeds_and_actions_give_gymnasiums_episodes(options):
    ours, theirs = (
        gymnasium.make(x, render_mode="rgb_array", **options) for x in (OURS, "CarRacing-v3")
    )
    assert (ours.observation_space, ours.action_space) == (
        theirs.observation_space,
        theirs.action_space,
    )
    ours.action_space.seed(0)
    for reset in ({"seed": 5}, {}, {"options": {"randomize": False}}):
        assert pixel_error(ours.reset(**reset)[0], theirs.reset(**reset)[0]) < 2
        for _ in range(55):
            action = ours.action_space.sample()
            (frame, reward, *rest), (expected, paid, *same) = ours.step(action), theirs.step(action)
            assert pixel_error(frame, expected) < 2
            assert (reward, rest) == (pytest.approx(paid, abs=1e-4), same)
        assert pixel_error(ours.render(), theirs.render()) < 2


def test_leaving_the_field_ends_on_gymnasiums_frame():
    def ending(env_id):
        env = gymnasium.make(env_id)
        env.reset(seed=1)
        steps = (env.step(np.array([0, 0.3, 0], "f4")) for _ in range(1000))
        return next((t, *step[1:]) for t, step in enumerate(steps) if step[2])

    assert ending(OURS) == ending("CarRacing-v3")


@pytest.mark.parametrize("limit", [7, 1000])
def test_the_vector_environment_equals_single_ones_side_by_side(limit):
    options = {"max_episode_steps": limit, "domain_randomize": True}
    ours, singles = (gymnasium.make_vec(OURS, 2, mode, **options) for mode in (None, "sync"))
    assert type(ours).__name__ == "CarRacingVector"
    assert pixel_error(ours.reset(seed=4)[0], singles.reset(seed=4)[0]) == 0
    ends = 0
    for _ in range(40 if limit == 7 else 300):
        actions = np.array([[0, 1, 0], [0, 0.5, 0]], "f4")
        (frames, *outcome, info), (expected, *same, told) = (
            ours.step(actions),
            singles.step(actions),
        )
        assert pixel_error(frames, expected) < 0.1
        np.testing.assert_allclose(outcome, same, atol=1e-5)
        np.testing.assert_equal(info, told)
        ends += np.sum(outcome[1] | outcome[2])
    assert ends >= 2


@pytest.mark.parametrize(
    ("continuous", "action"), [(True, [np.nan, 0, 0]), (True, [0, 1]), (False, 5), (False, 1.5)]
)
def test_bad_actions_are_refused(continuous, action):
    env = gymnasium.make(OURS, continuous=continuous).unwrapped
    env.reset(seed=0)
    with pytest.raises(InvalidAction):
        env.step(action)


def test_stable_baselines3_trains_on_it():
    sb3 = pytest.importorskip("stable_baselines3")
    model = sb3.PPO("CnnPolicy", OURS, n_steps=32, batch_size=32, n_epochs=1, device="cpu", seed=0)
    before = model.policy.parameters_to_vector()
    after = model.learn(64).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert not np.array_equal(before, after)
