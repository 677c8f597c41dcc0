"""The settings that every agent has. Names follow CleanRL's. No JAX here."""

import abc
from dataclasses import dataclass
from typing import ClassVar

from jaxppo.fields import setting
from jaxppo.networks.config import NetworkConfig
from jaxppo.types import Spec


@dataclass(frozen=True, kw_only=True)
class AgentConfig(NetworkConfig, abc.ABC):
    # The module of `jaxppo.agents` whose `make` takes these settings.
    name: ClassVar[str]
    # What to lower when a run does not fit in memory.
    size_flags: ClassVar[str]
    # Whether several seeds can train as one program, which copies their states in each iteration.
    stacks: ClassVar[bool]

    num_steps: int = setting(32, "steps of each environment between updates", low=1)
    minibatch_size: int = setting(512, "for PPO, must divide num-envs x num-steps", low=1)
    learning_rate: float = setting(1.5e-3, "Adam's step size at the start", low=0)
    anneal_lr: bool = setting(True, "lower the learning rate linearly to 0 over the run")
    adam_epsilon: float = setting(1e-5, "added to Adam's denominator", low=1e-30)
    max_grad_norm: float = setting(0.5, "the gradient is cut to this length; 0 is no limit", low=0)
    gamma: float = setting(0.98, "discount per step", low=0, high=1)

    @abc.abstractmethod
    def check(self, spec: Spec) -> None:
        """Raise a `UsageError` unless the default networks can learn on these environments."""

    @abc.abstractmethod
    def describe(self, spec: Spec) -> str:
        """The networks, for the first line of a run."""

    @abc.abstractmethod
    def memory(self, spec: Spec) -> float:
        """About how many bytes the state and an update take."""

    def annealing(self, progress: float) -> float:
        """The share of the optimiser's step that is taken."""
        return 1 - progress if self.anneal_lr else 1.0

    def rate_at(self, progress: float) -> float:
        return self.learning_rate * self.annealing(progress)

    def fitting_minibatch(self, num_envs: int) -> int:
        """What stands in for this minibatch size when the user has changed the batch."""
        return self.minibatch_size
