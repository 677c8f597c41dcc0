"""The worker's side of evaluation: one whole game at a time, filmed if asked. No JAX here."""

import os
from pathlib import Path

import cv2
import numpy as np

from jaxppo.envs.config import Config
from jaxppo.types import TimeStep

# Frames a second. The least is enough for the eye, and encoding is most of an evaluation's time.
LEAST_RATE, USUAL_RATE = 25, 30
LEAST_SIDE = 160
MAX_FILM_SECONDS = 120
CODECS = {".mp4": "vp09", ".webm": "VP90"}


class Player:
    def __init__(self, config: Config, live: bool) -> None:
        if not live:  # or pygame would look for a screen and speakers, and complain
            os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
        self.env = config.gymnasium_env("human" if live else "rgb_array")
        self.game = config.game(self.env, training=False)
        self.game.on_frame = self._film  # type: ignore[method-assign]
        self.rate = self.env.metadata.get("render_fps") or USUAL_RATE
        self.video: cv2.VideoWriter | None = None

    def reset(self, seed: int, video: Path | None) -> TimeStep:
        frame, self.frames = self.game.reset(seed), 0
        if video is not None and self.env.render_mode == "rgb_array":
            height, width, _ = (picture := self._picture()).shape
            codec = cv2.VideoWriter.fourcc(*CODECS[video.suffix.lower()])
            rate = self.rate / self._film_every
            self.video = cv2.VideoWriter(str(video.resolve()), codec, rate, (width, height))
            if not self.video.isOpened():
                raise OSError(f"cannot write {video}")
            self.video.write(picture)
        return TimeStep(frame, 0.0, False, False, 0.0, False)

    @property
    def _film_every(self) -> int:
        return max(int(self.rate // LEAST_RATE), 1)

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
        if self.video is not None and self.frames % self._film_every == 0:
            self.video.write(self._picture())

    def _picture(self) -> np.ndarray:
        picture = cv2.cvtColor(np.asarray(self.env.render(), np.uint8), cv2.COLOR_RGB2BGR)
        zoom = -(-LEAST_SIDE // min(picture.shape[:2]))
        return cv2.resize(picture, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_NEAREST)
