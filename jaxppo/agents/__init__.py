"""Agents, by their settings. Each loads on first use, so that reading settings needs no JAX."""

import importlib
from typing import Any

from jaxppo.agents import ppo_config, td3_config
from jaxppo.agents.config import AgentConfig
from jaxppo.types import Agent, Spec

CONFIGS: dict[str, type[AgentConfig]] = {"ppo": ppo_config.Config, "td3": td3_config.Config}


def make(spec: Spec, config: AgentConfig, **options: Any) -> Agent:
    return importlib.import_module(f"{__name__}.{config.name}").make(spec, config, **options)
