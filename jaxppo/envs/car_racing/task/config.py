"""The settings of how an agent sees, drives and is rewarded in CarRacing."""

from dataclasses import dataclass

from jaxppo.envs.car_racing.sim import constants as c
from jaxppo.envs.car_racing.sim import domains
from jaxppo.envs.car_racing.task.bonuses import BonusConfig
from jaxppo.envs.car_racing.task.controls import ControlsConfig
from jaxppo.envs.car_racing.task.shaping import ShapingConfig
from jaxppo.envs.config import EnvConfig
from jaxppo.errors import UsageError
from jaxppo.fields import setting

ENV_ID = "CarRacing-v3"


@dataclass(frozen=True, kw_only=True)
class RacingConfig(BonusConfig, ControlsConfig, ShapingConfig, EnvConfig):
    """What the agent sees. Its controls and rewards are declared beside their code."""

    dashboard_reader: bool = setting(
        True,
        "give the policy the dashboard's bars as numbers, read from the frame's pixels",
        affects_weights=True,
    )
    picture: str = setting(
        "grey",
        "grey and colour scale the frame by area; scene takes the nearest colour pixels above the "
        "dashboard",
        choices=("grey", "colour", "scene"),
        affects_weights=True,
    )
    domain: str = setting(
        "source", "the colours that the game is drawn in", choices=tuple(domains.DOMAINS)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frame_size > c.FRAME_SIZE or (self.dashboard_reader and self.frame_size % 8):
            raise UsageError(
                f"--frame-size must be at most 96 on {ENV_ID}, and with the dashboard reader a "
                f"multiple of 8, not {self.frame_size}"
            )
        if self.dashboard_reader and self.picture != "grey":
            raise UsageError(f"--picture {self.picture} needs --dashboard-reader false")
        needs_more = self.dashboard_reader or self.shaping or self.bonuses_need_the_car
        if self.backend == "envpool" and (needs_more or self.domain != "source"):
            raise UsageError(
                "envpool's CarRacing has another dashboard and hides its state, so the dashboard "
                "reader, shaping and domains cannot run on it; use --preset racer-cnn or another "
                "backend"
            )
