"""The settings of a run itself: its length, its devices, and what it evaluates and records."""

import math
from dataclasses import dataclass

from jaxppo import fields
from jaxppo.errors import UsageError
from jaxppo.fields import Needs, setting
from jaxppo.settings.agents import AGENTS, OWN_AGENT

# How many validations a run with a target score makes, unless it is told how often to.
TARGET_CHECKS = 20


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """What the training driver reads."""

    preset: str = setting("", "named settings to start from; by default the environment picks one")
    agent: str = setting(
        "ppo",
        "the algorithm, which a preset sets; DDPG is td3, and custom is one passed in Python",
        choices=(*AGENTS, OWN_AGENT),
        affects_weights=True,
    )
    seed: int = setting(0, "the seed of the weights, the actions and the environments", low=0)
    total_steps: int = setting(
        10**6, "the steps to train for, rounded up to whole iterations", low=1, high=10**12
    )
    init_from: str = setting(
        "", "a run directory whose latest weights this run starts from", placeholder="DIR"
    )
    encoder_path: str = setting(
        "",
        "a pre-trained encoder, from jaxppo.pretrain or as an encoder.pt",
        placeholder="PATH",
        needs=Needs(lambda run: not run.init_from, "with --init-from"),
    )
    device: str = setting(
        "auto", "where JAX computes", choices=("auto", "cpu", "gpu"), resumable=True
    )
    num_devices: int = setting(
        0, "the devices of all processes together; 0 is one in each", low=0, resumable=True
    )
    eval_episodes: int = setting(
        10,
        "the episodes of each evaluation; 0 skips all evaluation and the video",
        low=0,
        high=10**6,
        resumable=True,
    )
    eval_steps: int = setting(
        0,
        "also evaluate every so many steps, and keep the best weights; 0 is only at the end",
        low=0,
        resumable=True,
    )
    target_score: float = setting(
        math.inf,
        "stop once an evaluation during training reaches this score",
        high=math.inf,
        resumable=True,
    )
    checkpoint_seconds: float = setting(
        60.0, "the seconds between checkpoints", low=0, resumable=True
    )
    log_points: int = setting(
        500, "the most lines in metrics.jsonl, besides those of evaluations", low=1, resumable=True
    )
    wandb: bool = setting(False, "also log to Weights & Biases", resumable=True)
    wandb_project_name: str = setting("jaxppo", "the project in Weights & Biases", resumable=True)
    custom: str = setting("", "")  # the names of the parts that were handed over in Python
    fingerprint: str = setting("", "")  # tells whether two runs were given the same such code

    def __post_init__(self) -> None:
        fields.check(self)
        if self.target_score < math.inf and not self.eval_episodes:
            raise UsageError("--target-score needs --eval-episodes above 0")

    def devices_for(self, processes: int) -> int:
        """Return how many devices the run has in all, when it has this many processes."""
        return self.num_devices or processes

    @property
    def validation_interval(self) -> int:
        """The steps between evaluations during training, or 0 if there are none."""
        if not self.eval_episodes:
            return 0
        if self.eval_steps or self.target_score == math.inf:
            return self.eval_steps
        return max(self.total_steps // TARGET_CHECKS, 1)
