"""Fast reinforcement learning from pixels, on JAX.

The public names are listed in `__init__.pyi`. Each loads on first use, so that worker processes can
import the package without JAX.
"""

import gymnasium
import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

gymnasium.register(
    "jaxppo/CarRacing-v3",
    entry_point="jaxppo.envs.car_racing.gymnasium_api:CarRacing",
    vector_entry_point="jaxppo.envs.car_racing.gymnasium_api:CarRacingVector",
    max_episode_steps=1000,
    reward_threshold=900,
)
