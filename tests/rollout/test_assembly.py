import jax.numpy as jnp

from jaxppo import TimeStep
from jaxppo.rollout import Actors, assemble
from jaxppo.rollout.decision import Carry, Row, Score


def test_info_is_averaged_over_the_games_that_the_rollouts_actions_ended():
    def timestep(game_over, life_return):
        over = jnp.array(game_over, bool)
        zeros, info = jnp.zeros(over.shape), {"life_return": jnp.array(life_return, float)}
        return TimeStep(None, zeros, over, over & False, zeros, over, info)

    # The game that ended in the first row was counted with the rollout before.
    recorded = timestep([[1, 0], [0, 1]], [[99, 99], [99, 10]])
    last = timestep([1, 0], [4, 99])
    score = Score(jnp.zeros((2, 2)), jnp.zeros((2, 2)))
    rows = Row(None, None, None, None, recorded, score, None)
    carry = Carry(None, recorded.game_over[-1], Score(jnp.zeros(2), jnp.zeros(2)), None)
    _, _, metrics = assemble(rows, Actors(None, carry, last))
    assert (metrics["episodes"], metrics["life_return"]) == (2, 7)
