"""The worker's side of evaluation: one whole game at a time, filmed if asked. No JAX here."""

import os
from pathlib import Path

import numpy as np

from jaxppo.envs.config import Config
from jaxppo.envs.games import records
from jaxppo.runs.video import Film

# A frame, the raw reward, whether the game is over, and whether the time limit ended it.
Outcome = tuple[np.ndarray, float, bool, bool]


class Player:
    def __init__(self, config: Config, live: bool) -> None:
        if not live:  # or pygame would look for a screen and speakers, and complain
            os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
        self.config, self.env = config, config.gymnasium_env("human" if live else "rgb_array")
        self.game = config.game(self.env, training=False)
        self.game.on_frame = self._on_frame  # type: ignore[method-assign]
        self.action_type = records(config.spec)[0].base
        self.film: Film | None = None

    def reset(self, seed: int, video: Path | None) -> Outcome:
        frame = self.game.reset(seed)
        if video is not None and self.env.render_mode == "rgb_array":
            self.film = Film(video, self.env.render, self.env.metadata.get("render_fps"))
            self.film.add()
        return frame, 0.0, False, False

    def step(self, action: list[float] | int) -> Outcome:
        step = self.game.step(self.config.controls(np.array(action, self.action_type)))
        capped = step.truncated and not step.terminated
        return step.frame, float(step.raw_reward), bool(step.game_over), bool(capped)

    def finish_film(self) -> str:
        """Write the video, or say why there is none."""
        film, self.film = self.film, None
        return film.finish() if film else f"{self.config.env} does not render"

    def _on_frame(self) -> None:
        if self.film is not None:
            self.film.add()
