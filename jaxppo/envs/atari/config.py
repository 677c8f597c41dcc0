"""The settings of an Atari game."""

from dataclasses import dataclass

from jaxppo.envs.config import EnvConfig
from jaxppo.errors import UsageError
from jaxppo.fields import inherited, setting

# The probability of a sticky action in Machado et al. (2018).
STICKY = 0.25
# The usual screen. Thirteen games have a taller one, which envpool crops to this.
SCREEN_ROWS, SCREEN_COLUMNS = 210, 160
# A game is cut off after 30 minutes of play.
MAX_FRAMES = 108_000


@dataclass(frozen=True, kw_only=True)
class AtariConfig(EnvConfig):
    """How a game is started, shown, and turned into training episodes."""

    backend: str = inherited(EnvConfig, "backend", "envpool")
    num_envs: int = inherited(EnvConfig, "num_envs", 8)
    frame_size: int = inherited(EnvConfig, "frame_size", 84)
    frame_stack: int = inherited(EnvConfig, "frame_stack", 4)

    sticky_actions: float = setting(
        0.0, "the chance that a frame repeats the last action; the id sets it", low=0, high=1
    )
    noop_max: int = setting(30, "a game starts with 1 to this many idle frames", low=1, high=1000)
    episodic_life: bool = setting(True, "end a training episode when a life is lost")
    clip_rewards: bool = setting(True, "learn from the sign of each reward, and not its size")
    crop_screen: bool = setting(
        False,
        f"hide all below row {SCREEN_ROWS} of a taller screen, as envpool does",
        affects_weights=True,
        follows_weights=True,
    )
    auto_serve: bool | None = setting(
        None,
        "a trained policy presses FIRE whenever the screen stands still; auto is in the games "
        "that wait for a serve",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backend == "jax":
            raise UsageError(
                f"--backend jax has only CarRacing-v3; {self.env} runs on envpool or subprocess"
            )
        if self.frame_size > SCREEN_COLUMNS:
            raise UsageError(f"--frame-size must be at most {SCREEN_COLUMNS} on Atari")
