"""The worker's side of evaluation: one whole game at a time, filmed if asked. No JAX here."""

from pathlib import Path

import cv2
import numpy as np

from jaxppo.envs.config import Config
from jaxppo.types import TimeStep

# Every other frame is enough for the eye, and halves the time that encoding takes.
FILM_EVERY = 2
MAX_FILM_SECONDS = 120
CODECS = {".mp4": "vp09", ".webm": "VP90"}


class Player:
    def __init__(self, config: Config, live: bool) -> None:
        self.env = config.gymnasium_env("human" if live else "rgb_array")
        self.game = config.game(self.env, training=False)
        self.game.on_frame = self._film  # type: ignore[method-assign]
        self.rate = self.env.metadata["render_fps"]
        self.video: cv2.VideoWriter | None = None

    def reset(self, seed: int, video: Path | None) -> TimeStep:
        frame, self.frames = self.game.reset(seed), 0
        if video is not None:
            height, width, _ = self._picture().shape
            codec = cv2.VideoWriter.fourcc(*CODECS[video.suffix.lower()])
            rate = self.rate / FILM_EVERY
            self.video = cv2.VideoWriter(str(video.resolve()), codec, rate, (width, height))
            if not self.video.isOpened():
                raise OSError(f"cannot write {video}")
        return TimeStep(frame, 0.0, False, False, 0.0, False)

    def step(self, action: np.ndarray) -> TimeStep:
        step = self.game.step(action)
        if self.video is not None and (
            step.game_over or self.frames > MAX_FILM_SECONDS * self.rate
        ):
            self.video.release()
            self.video = None
        return step

    def _film(self) -> None:
        self.frames += 1
        if self.video is not None and self.frames % FILM_EVERY == 0:
            self.video.write(self._picture())

    def _picture(self) -> np.ndarray:
        return cv2.cvtColor(np.asarray(self.env.render()), cv2.COLOR_RGB2BGR)
