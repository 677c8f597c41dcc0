import numpy as np
import pytest

from jaxppo import ppo
from jaxppo.distributions import Categorical

# Every action now has a probability of 1/2. The last sample is not valid, and would spoil any sum.
RATIO = np.array([1.5, 0.5, 1.1, np.inf])
BATCH = ppo.Minibatch(
    obs=None,
    action=np.array([0, 1, 0, 1]),
    old_log_prob=np.log(0.5) - np.log(RATIO),
    old_value=np.array([0.0, 2, 3, 0]),
    target=np.array([3.0, 2, 2, np.nan]),
    advantage=np.array([2.0, 1, -1, np.nan]),
    weight=np.array([0.5, 0.25, 0.25, 0]),
)


def forward(params, obs):
    return Categorical.from_head(np.zeros((4, 2))), np.array([1.0, 2, 3, 4])


@pytest.mark.parametrize(
    ("settings", "first_error"),
    [({}, 3 - 1), ({"clip_vloss": True}, 3 - 0.2), ({"clip_vloss": True, "value_clip": 0.5}, 2.5)],
)
def test_each_term_by_hand(settings, first_error):
    config = ppo.Config(clip_coef=0.2, vf_coef=3.0, ent_coef=0.1, **settings)
    loss, terms = ppo.ppo_loss(None, BATCH, forward, config)
    # The first ratio gains by its move and is clipped. The second loses by it, and is not.
    policy_loss = -(0.5 * 1.2 * 2 + 0.25 * 0.5 * 1 + 0.25 * 1.1 * -1)
    value_loss = (0.5 * first_error**2 + 0.25 * 0**2 + 0.25 * 1**2) / 2
    expected = {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": np.log(2),
        "approx_kl": BATCH.weight[:3] @ (RATIO[:3] - 1 - np.log(RATIO[:3])),
        "clipfrac": 0.75,
    }
    assert {name: float(x) for name, x in terms.items()} == pytest.approx(expected, rel=1e-5)
    assert float(loss) == pytest.approx(policy_loss + 3 * value_loss - 0.1 * np.log(2), rel=1e-5)
