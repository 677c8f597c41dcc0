"""All the settings of a run, and their flat form: the flags and `config.json`."""

import dataclasses
import json
import math
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxppo import envs, fields
from jaxppo.agents import ppo_config
from jaxppo.envs import ids
from jaxppo.errors import UsageError, unknown
from jaxppo.fields import setting

TARGET_CHECKS = 20


@dataclass(frozen=True)
class RunConfig:
    preset: str = setting("", "named settings to start from; by default the id picks one")
    seed: int = setting(0, "of the weights, the actions and the environments", low=0)
    total_steps: int = setting(10**6, "rounded up to whole iterations", low=1, high=10**12)
    init_from: str = setting("", "a run directory whose latest weights this run starts from")
    device: str = setting("auto", "where JAX computes", choices=("auto", "cpu", "gpu"))
    eval_episodes: int = setting(10, "0 skips all evaluation and the video", low=0, high=10**6)
    eval_steps: int = setting(
        0, "also evaluate this often during training, and keep the best; 0 is never", low=0
    )
    target_score: float = setting(
        math.inf, "stop once an evaluation during training reaches this", high=math.inf
    )
    checkpoint_seconds: float = setting(60.0, "time between checkpoints", low=0)
    log_points: int = setting(500, "most lines in metrics.jsonl, evaluations aside", low=1)

    def __post_init__(self) -> None:
        fields.check(self)
        if self.target_score < math.inf and not self.eval_episodes:
            raise UsageError("--target-score needs --eval-episodes above 0")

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
}
_GROUPS: tuple[type, ...] = (RunConfig, *ids.GAMES, ppo_config.Config)
FIELDS = {field.name: field for group in _GROUPS for field in dataclasses.fields(group)}


@dataclass(frozen=True)
class Settings:
    run: RunConfig
    env: envs.Config
    ppo: ppo_config.Config

    def __post_init__(self) -> None:
        ppo_config.count_minibatches(self.env.num_envs, self.ppo.num_steps, self.ppo.minibatch_size)
        self.ppo.distribution_for(self.env.spec)
        self.ppo.conv_layers_for(self.env.spec)

    @classmethod
    def from_flat(cls, values: dict[str, Any]) -> "Settings":
        run, ppo = (_pick(group, values) for group in (RunConfig, ppo_config.Config))
        rest = {name: values[name] for name in values.keys() - run.keys() - ppo.keys() - {"env"}}
        game, implied = ids.resolve(values["env"])
        for name in sorted(rest.keys() - _pick(game, rest).keys()):
            raise UsageError(f"{fields.flag(name)} does not apply to {implied['env']}")
        return cls(
            RunConfig(**run), envs.configure(values["env"], **rest), ppo_config.Config(**ppo)
        )

    def flat(self) -> dict[str, Any]:
        return vars(self.run) | vars(self.env) | vars(self.ppo)

    def to_json(self) -> str:
        # JSON has no infinity, and a missing target reads back as one.
        values = {name: value for name, value in self.flat().items() if value != math.inf}
        return json.dumps(values, indent=2) + "\n"

    @property
    def batch_size(self) -> int:
        return self.env.num_envs * self.ppo.num_steps

    @property
    def iterations(self) -> int:
        return -(-self.run.total_steps // self.batch_size)


def _pick(group: type, values: dict[str, Any]) -> dict[str, Any]:
    return {f.name: values[f.name] for f in dataclasses.fields(group) if f.name in values}


def read_file(path: Path) -> dict[str, Any]:
    """Settings from a JSON or TOML file. Keys may have hyphens or underscores."""
    try:
        if path.suffix.lower() == ".toml":
            pairs = tuple(tomllib.loads(path.read_text(encoding="utf-8-sig")).items())
        else:
            pairs = json.loads(path.read_bytes(), object_pairs_hook=tuple)
        if not isinstance(pairs, tuple):
            raise UsageError("expected names with values")
        values: dict[str, Any] = {}
        for key, value in pairs:
            name = key.strip().lstrip("-").replace("-", "_").lower()
            if name not in FIELDS:
                raise unknown("setting", key, FIELDS)
            if name in values:
                raise UsageError(f"{name} is set twice")
            values[name] = fields.parse(FIELDS[name], value)
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {getattr(error, 'strerror', error)}") from None
    return values
