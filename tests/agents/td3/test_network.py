import flax.linen as nn
import jax
import numpy as np

from jaxppo import Spec, td3


def test_the_actor_and_each_critic_have_their_own_copy_of_a_torso():
    config = td3.Config(hidden_sizes=(5,), buffer_size=20)
    state = td3.make(Spec((4,), 2, False), config, torso=nn.Dense(6)).init(jax.random.key(0))
    networks = [state.policy.params["params"], *state.critics["params"].values()]
    kernels = np.array([network["torso"]["kernel"] for network in networks])
    assert kernels.shape == (3, 4, 6)
    assert len(np.unique(kernels)) == kernels.size
