import numpy as np
import pytest

from jaxppo import TimeStep
from jaxppo.envs.atari.config import AtariConfig
from jaxppo.envs.atari.lives import EpisodicLives

FIRE, MOVE = 1, 3
# The reward, the lives left and whether the game is over, in each step of two games.
GAMES = [
    *[(10, 3, False), (0, 2, False), (5, 2, False), (0, 1, False), (15, 0, True)],
    *[(0, 3, False), (4, 2, False), (4, 0, True)],
]


class Scripted:
    """A batch of one game, which plays `GAMES` and notes the actions that it is given."""

    def __init__(self):
        self.actions = []

    def reset(self, seeds):
        return self.timestep(0, 3, False)

    def step(self, actions):
        self.actions.append(actions.item())
        return self.timestep(*GAMES[len(self.actions) - 1])

    def timestep(self, reward, lives, over):
        reward, over = np.array([reward], np.float32), np.array([over])
        return TimeStep(
            None, reward, over, over & False, reward, over, {"lives": np.array([lives])}
        )


def play(**settings):
    games = Scripted()
    lives = EpisodicLives(AtariConfig(**settings), games, FIRE)
    lives.reset([0])
    return [lives.step(np.array([MOVE])) for _ in GAMES], games.actions


@pytest.mark.parametrize(("episodic_life", "returns"), [(True, [30 / 3, 8 / 2]), (False, [30, 8])])
def test_life_return_is_a_games_score_over_its_episodes(episodic_life, returns):
    steps, _ = play(episodic_life=episodic_life)
    assert [step.info["life_return"].item() for step in steps if step.game_over] == returns


def test_a_lost_life_ends_an_episode_and_the_next_step_serves():
    steps, actions = play()
    assert [t for t, step in enumerate(steps) if step.terminated] == [1, 3, 4, 6, 7]
    assert [t for t, action in enumerate(actions) if action == FIRE] == [2, 4, 7]
