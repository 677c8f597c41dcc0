"""PPO's settings."""

from dataclasses import dataclass

from jaxppo.agents.config import AgentConfig
from jaxppo.errors import UsageError
from jaxppo.fields import setting
from jaxppo.types import Spec

# Beyond this the shuffle has too few random bits.
MAX_BATCH = 2**24


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    """The defaults suit `envs.make("CarRacing-v3")`."""

    name = "ppo"
    size_flags = "--num-envs, --num-steps or --minibatch-size"
    stacks = True

    update_epochs: int = setting(3, "passes over each rollout", low=1)
    gae_lambda: float = setting(0.92, "lambda of the advantage estimate", low=0, high=1)
    monte_carlo_values: bool = setting(False, "the value's targets use lambda = 1")
    advantage_norm: str = setting(
        "minibatch", "over what advantages are standardised", choices=("minibatch", "batch")
    )
    norm_reward: bool = setting(False, "divide rewards by the running spread of the return")
    clip_coef: float = setting(0.2, "how far the probability ratio may move from 1", low=0)
    clip_vloss: bool = setting(False, "clip the value loss too")
    value_clip: float = setting(0.0, "how far the value may then move; 0 is clip-coef", low=0)
    ent_coef: float = setting(0.003, "weight of the entropy bonus", low=0)
    vf_coef: float = setting(2.0, "weight of the value loss, half the squared error", low=0)
    kl_coef: float = setting(0.0, "first weight of a penalty that holds the KL near 0.01", low=0)
    target_kl: float = setting(0.0, "end an update after an epoch above this KL; 0 is off", low=0)
    separate_critic: bool = setting(False, "the value has a network of its own")
    clip_separately: bool = setting(False, "max-grad-norm applies to that critic apart")
    distribution: str = setting(
        "auto",
        "auto is categorical for discrete actions and beta for continuous ones",
        choices=("auto", "categorical", "gaussian", "beta"),
    )
    state_std: bool = setting(False, "a Gaussian's spread depends on the observation")
    tanh_mean: bool = setting(False, "a Gaussian's mean goes through tanh")

    def distribution_for(self, spec: Spec) -> str:
        if self.distribution == "auto":
            return "categorical" if spec.discrete else "beta"
        if spec.discrete != (self.distribution == "categorical"):
            actions = "discrete" if spec.discrete else "continuous"
            raise UsageError(f"--distribution {self.distribution} does not fit {actions} actions")
        return self.distribution

    def count_minibatches(self, num_envs: int, num_steps: int) -> int:
        batch = num_envs * num_steps
        sizes = f"({num_envs:,} environments x {num_steps:,} steps)"
        if batch > MAX_BATCH:
            raise UsageError(f"the batch {sizes} is over the limit of {MAX_BATCH:,} steps")
        if batch % min(self.minibatch_size, batch):
            raise UsageError(
                f"--minibatch-size {self.minibatch_size} does not divide the batch of {batch} "
                f"steps {sizes}"
            )
        return max(batch // self.minibatch_size, 1)

    def fitting_minibatch(self, num_envs: int) -> int:
        batch, most = num_envs * self.num_steps, self.minibatch_size
        size = next(size for size in range(min(most, batch), 0, -1) if batch % size == 0)
        # A far smaller one would be another recipe: leave it to be refused, with the numbers.
        return size if size * 4 >= min(most, batch) else most

    def check(self, spec: Spec) -> None:
        self.count_minibatches(spec.num_envs, self.num_steps)
        self.distribution_for(spec)
        self.shapes(spec)

    def describe(self, spec: Spec) -> str:
        critic = ", separate critic" * self.separate_critic
        return f"{self.layers_text(spec)}, {self.distribution_for(spec)}{critic}"

    def memory(self, spec: Spec) -> float:
        row = 2 * spec.stack * spec.frame_bytes + 100 + 32 * self.update_epochs
        network = self.network_bytes(spec, max(self.minibatch_size, spec.num_envs))
        return spec.num_envs * self.num_steps * row + (1 + self.separate_critic) * network
