"""The worker's side of evaluation: some whole games in step, the first filmed. No JAX here."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxppo.envs.config import Config
from jaxppo.envs.games import records
from jaxppo.runs.video import Film


class Ending(NamedTuple):
    scores: list[float]
    capped: int  # how many the time limit ended
    no_video: str  # why, if one was asked for


class Player:
    """`reset` and `step` answer with every lane's frame, as bytes, until all games are over."""

    def __init__(self, config: Config, lanes: int, live: bool) -> None:
        if not live:  # or pygame would look for a screen and speakers, and complain
            os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
        envs = [config.gymnasium_env("human" if live else "rgb_array") for _ in range(lanes)]
        self.config, self.filmed, self.action = config, envs[0], records(config.spec)[0]
        self.games = [config.game(env, training=False) for env in envs]
        self.games[0].on_frame = self._on_frame  # type: ignore[method-assign]
        self.frames = np.zeros((lanes, *config.spec.frame_shape), config.spec.dtype)
        self.film: Film | None = None

    def reset(self, seeds: range, video: Path | None) -> bytes:
        """There may be fewer seeds than lanes."""
        self.playing, self.scores, self.capped = list(range(len(seeds))), [0.0] * len(seeds), 0
        for i, seed in enumerate(seeds):
            self.frames[i] = self.games[i].reset(seed)
        self.no_video = f"{self.config.env} does not render" if video else ""
        if video and self.filmed.render_mode == "rgb_array":
            self.film = Film(video, self.filmed.render, self.filmed.metadata.get("render_fps"))
            self.film.add()
        return self.frames.tobytes()

    def step(self, actions: bytes) -> bytes | Ending:
        controls = self.config.controls(np.frombuffer(actions, self.action))
        for i in list(self.playing):
            step = self.games[i].step(controls[i])
            self.frames[i] = step.frame
            self.scores[i] += float(step.raw_reward)
            if step.game_over:
                self.playing.remove(i)
                self.capped += bool(step.truncated and not step.terminated)
        if self.playing:
            return self.frames.tobytes()
        film, self.film = self.film, None
        return Ending(self.scores, self.capped, film.finish() if film else self.no_video)

    def _on_frame(self) -> None:
        if self.film is not None:
            self.film.add()
