"""The built-in agents' settings: each algorithm's own, with those of the ported networks."""

from dataclasses import dataclass

from jaxppo.agents.ppo.config import PpoConfig
from jaxppo.agents.td3.config import Td3Config
from jaxppo.ports.config import PortedNetworkConfig


@dataclass(frozen=True, kw_only=True)
class PpoSettings(PpoConfig, PortedNetworkConfig):
    """Every setting of PPO, as `jaxppo.ppo.Config`. No preset is applied to the defaults."""


@dataclass(frozen=True, kw_only=True)
class Td3Settings(Td3Config, PortedNetworkConfig):
    """Every setting of TD3, as `jaxppo.td3.Config`. No preset is applied to the defaults."""


AgentSettings = PpoSettings | Td3Settings
AGENTS: dict[str, type[AgentSettings]] = {"ppo": PpoSettings, "td3": Td3Settings}
# Names the agent of a run that was given one in Python. It has no settings of ours.
OWN_AGENT = "custom"
