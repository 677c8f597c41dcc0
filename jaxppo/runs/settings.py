"""All the settings of a run, and their flat form: the flags and `config.json`."""

import json
import math
import tomllib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxppo import agents, envs, fields
from jaxppo.agents.config import AgentConfig
from jaxppo.envs import ids
from jaxppo.errors import UsageError, unknown
from jaxppo.fields import setting

TARGET_CHECKS = 20


@dataclass(frozen=True)
class RunConfig:
    preset: str = setting("", "named settings to start from; by default the id picks one")
    agent: str = setting("ppo", "a preset sets it; DDPG is td3", choices=tuple(agents.CONFIGS))
    seed: int = setting(0, "of the weights, the actions and the environments", low=0)
    total_steps: int = setting(10**6, "rounded up to whole iterations", low=1, high=10**12)
    init_from: str = setting(
        "", "a run directory whose latest weights this run starts from", shape="DIR"
    )
    encoder_path: str = setting(
        "", "the file of a pre-trained encoder, ours or an encoder.pt", shape="PATH"
    )
    device: str = setting("auto", "where JAX computes", choices=("auto", "cpu", "gpu"))
    num_devices: int = setting(0, "in all processes together; 0 is one in each", low=0)
    eval_episodes: int = setting(10, "0 skips all evaluation and the video", low=0, high=10**6)
    eval_steps: int = setting(
        0, "also evaluate this often during training, and keep the best; 0 is never", low=0
    )
    target_score: float = setting(
        math.inf, "stop once an evaluation during training reaches this", high=math.inf
    )
    checkpoint_seconds: float = setting(60.0, "time between checkpoints", low=0)
    log_points: int = setting(500, "most lines in metrics.jsonl, evaluations aside", low=1)
    wandb: bool = setting(False, "also log to Weights & Biases")
    wandb_project_name: str = setting("jaxppo", "the project there")
    custom: str = setting("", "")  # the parts that were handed over in Python

    def __post_init__(self) -> None:
        fields.check(self)
        if self.target_score < math.inf and not self.eval_episodes:
            raise UsageError("--target-score needs --eval-episodes above 0")

    def devices_for(self, processes: int) -> int:
        return self.num_devices or processes

    @property
    def eval_interval(self) -> int:
        """Steps between evaluations during training, or 0. A target needs some."""
        for_target = (
            max(self.total_steps // TARGET_CHECKS, 1) if self.target_score < math.inf else 0
        )
        return (self.eval_steps or for_target) if self.eval_episodes else 0


# What a resumed run may change. A larger `total_steps` is allowed too.
CHANGEABLE = {
    *("device", "num_workers", "worker_timeout", "checkpoint_seconds", "log_points"),
    *("eval_episodes", "eval_steps", "target_score"),
    *("num_devices", "wandb", "wandb_project_name"),
}
FIELDS = fields.by_name(RunConfig, *ids.GAMES, *agents.CONFIGS.values())


@dataclass(frozen=True)
class Settings:
    run: RunConfig
    env: envs.Config
    agent: AgentConfig

    def __post_init__(self) -> None:
        self.agent.check(self.env.spec)
        if self.run.encoder_path and not self.agent.latent_size:
            raise UsageError("--encoder-path needs a preset with an encoder, or --latent-size")

    @classmethod
    def from_flat(cls, values: dict[str, Any]) -> "Settings":
        run = RunConfig(**pick(RunConfig, values))
        game, implied = ids.resolve(values)
        agent = agents.CONFIGS[run.agent]
        for name in sorted(values.keys() - fields.by_name(RunConfig, game, agent).keys()):
            other = (
                run.agent if name in fields.by_name(*agents.CONFIGS.values()) else implied["env"]
            )
            raise UsageError(f"{fields.flag(name)} does not apply to {other}")
        env = envs.configure(values["env"], **pick(game, values, but="env"))
        return cls(run, env, agent(**pick(agent, values)))

    def flat(self) -> dict[str, Any]:
        return fields.values(self.run) | fields.values(self.env) | fields.values(self.agent)

    def to_json(self) -> str:
        # JSON has no infinity, and a missing target reads back as one.
        values = {name: value for name, value in self.flat().items() if value != math.inf}
        return json.dumps(values, indent=2) + "\n"

    @property
    def batch_size(self) -> int:
        return self.env.num_envs * self.agent.num_steps

    @property
    def iterations(self) -> int:
        return -(-self.run.total_steps // self.batch_size)


def pick(group: type, values: dict[str, Any], but: str = "") -> dict[str, Any]:
    return {name: values[name] for name in fields.by_name(group) if name in values and name != but}


def parse(values: dict[str, Any]) -> dict[str, Any]:
    """Settings as a user gave them. Names may have hyphens or underscores."""
    parsed = {}
    for key, value in values.items():
        name = key.strip().lstrip("-").replace("-", "_").lower()
        if name not in FIELDS:
            raise unknown("setting", key, FIELDS)
        if name in parsed:
            raise UsageError(f"{name} is set twice")
        parsed[name] = fields.parse(FIELDS[name], value)
    return parsed


def read_file(path: Path) -> dict[str, Any]:
    """Settings from a JSON or TOML file."""
    try:
        if path.suffix.lower() == ".toml":
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        else:
            values = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        if not isinstance(values, dict):
            raise UsageError("expected names with values")
        return parse(values)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', error)}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise UsageError(f"{name} is set twice")
    return dict(pairs)
