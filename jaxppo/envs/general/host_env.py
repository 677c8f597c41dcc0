"""Any Gymnasium environment, behind the agent's preprocessing and action repeat."""

from collections.abc import Callable

import gymnasium
import numpy as np

from jaxppo.envs.backends.host_env import HostEnv, first_step
from jaxppo.envs.general.spaces import require_recorded_spaces
from jaxppo.errors import UsageError
from jaxppo.fields import Values
from jaxppo.types import NumPyOrJax, TimeStep

# An evaluation must end, even if the environment has no time limit.
MAX_EVALUATION_STEPS = 100_000


class GeneralHostEnv(HostEnv):
    """One environment, whose own rewards and episodes the agent learns from."""

    def __init__(
        self,
        env: gymnasium.Env,
        training: bool,
        *,
        name: str,
        spaces: Values,
        preprocess: Callable[[NumPyOrJax], np.ndarray],
        action_repeat: int,
    ) -> None:
        super().__init__(env, action_repeat)
        require_recorded_spaces(env, name, spaces)
        self.name, self.training, self.preprocess = name, training, preprocess

    def reset(self, seed: int | None) -> TimeStep:
        """Start an episode, and return its first time step."""
        self.steps = 0
        try:
            result = self.env.reset(seed=seed)
        except TypeError as error:
            if "reset() got an unexpected keyword" not in str(error):
                raise
            raise self._old_api("its reset must take seed= and options=") from None
        if not (
            isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict | None)
        ):
            raise self._old_api("its reset must return (observation, info)")
        return first_step(self.preprocess(result[0]))

    def play_frame(self, action: NumPyOrJax, frames_left: int) -> tuple[float, bool, bool]:
        """Step the environment once. A reward or a flag may come as an array of one."""
        try:
            self.observation, reward, terminated, truncated, _ = self.env.step(action)
        except ValueError as error:  # it may be a wrapper that does the unpacking
            if "(expected 5, got 4)" not in str(error):
                raise
            wanted = "its step must return (observation, reward, terminated, truncated, info)"
            raise self._old_api(wanted) from None
        return np.asarray(reward).item(), bool(terminated), bool(truncated)

    def outcome(self, reward: float, terminated: bool, truncated: bool) -> TimeStep:
        """Return the time step for the frames that have just been played."""
        self.steps += 1
        truncated = truncated or (not self.training and self.steps >= MAX_EVALUATION_STEPS)
        frame = self.preprocess(self.observation)
        return TimeStep(frame, reward, terminated, truncated, reward, terminated or truncated)

    def _old_api(self, wanted: str) -> UsageError:
        return UsageError(f"{self.name} has the old Gym API: {wanted}")
