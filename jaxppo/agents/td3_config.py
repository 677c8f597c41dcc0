"""The settings of TD3, and of DDPG, which is TD3 with one critic, no delay and no target noise."""

from dataclasses import dataclass

from jaxppo.agents.config import AgentConfig
from jaxppo.errors import UsageError
from jaxppo.fields import inherited, setting
from jaxppo.types import Spec


@dataclass(frozen=True, kw_only=True)
class Config(AgentConfig):
    """The defaults suit `envs.make("CarRacing-v3")`."""

    name = "td3"
    size_flags = "--buffer-size, --num-envs or --minibatch-size"
    stacks = False

    num_steps: int = inherited(AgentConfig, "num_steps", 8)
    minibatch_size: int = inherited(AgentConfig, "minibatch_size", 256)
    learning_rate: float = inherited(AgentConfig, "learning_rate", 1e-3)
    adam_epsilon: float = inherited(AgentConfig, "adam_epsilon", 1e-8)
    max_grad_norm: float = inherited(AgentConfig, "max_grad_norm", 0.0)
    hidden_sizes: tuple[int, ...] = inherited(AgentConfig, "hidden_sizes", (128, 128))

    updates_per_step: float = setting(1 / 32, "minibatches for each step taken", low=0, high=1000)
    learning_starts: int = setting(10_000, "steps of random actions before learning", low=0)
    num_critics: int = setting(2, "targets use the lowest of them", low=1, high=16)
    policy_frequency: int = setting(2, "critic updates for each of the actor and targets", low=1)
    tau: float = setting(0.02, "how far the targets then move", low=0, high=1)
    policy_noise: float = setting(0.2, "spread of the noise on the target's action", low=0)
    noise_clip: float = setting(0.5, "the limit of that noise", low=0)
    exploration_noise: float = setting(0.5, "spread of the noise in acting, at the start", low=0)
    final_noise: float = setting(0.1, "what that decays to over the run", low=0)
    saturation_coef: float = setting(1e-3, "penalty on the actor's square before tanh", low=0)
    n_step: int = setting(3, "rewards that a target sums before it bootstraps", low=1, high=100)
    buffer_size: int = setting(200_000, "transitions that the replay holds", low=1)
    priority_alpha: float = setting(0.6, "exponent of the priorities; 0 is uniform", low=0, high=1)
    priority_beta: float = setting(0.4, "first exponent of the importance weights", low=0, high=1)
    beta_steps: int = setting(0, "steps over which that rises to 1; 0 is the whole run", low=0)

    def replay_rows(self, spec: Spec) -> int:
        """How many steps of each environment the replay holds."""
        if spec.discrete:
            raise UsageError("TD3 and DDPG need continuous actions, and these are discrete")
        rows = -(-self.buffer_size // spec.num_envs)
        least = max(self.num_steps, spec.stack) + self.n_step
        if rows < least:
            raise UsageError(
                f"--buffer-size {self.buffer_size:,} is too small for {spec.num_envs:,} "
                f"environments, which need {least * spec.num_envs:,}"
            )
        return rows

    def replay_bytes(self, spec: Spec) -> int:
        row = spec.frame_bytes + 4 * spec.action_size + 11
        return self.replay_rows(spec) * spec.num_envs * row

    def check(self, spec: Spec) -> None:
        self.replay_rows(spec)
        self.shapes(spec)

    def describe(self, spec: Spec) -> str:
        critics = f"{self.num_critics} critic{'s' * (self.num_critics > 1)}"
        replay = f"replay of {self.buffer_size:,} in {self.replay_bytes(spec) / 1e9:,.1f} GB"
        return f"{self.layers_text(spec)}, {critics}, {replay}"

    def memory(self, spec: Spec) -> float:
        rollout = spec.num_envs * self.num_steps * 2 * spec.stack * spec.frame_bytes
        network = self.network_bytes(spec, max(self.minibatch_size, spec.num_envs))
        return self.replay_bytes(spec) + rollout + (1 + self.num_critics) * network
