"""A film of an episode, in a format that browsers and media players open. No JAX here."""

import io
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from jaxppo.runs import files

# Frames a second. The least is enough for the eye, and drawing is most of a film's time.
LEAST_RATE, USUAL_RATE = 25, 30
LEAST_SIDE = 160
MAX_SECONDS = 120
# The encoders' own defaults are up to ten times slower.
CODECS = {
    ".mp4": ("h264", {"preset": "veryfast"}),
    ".webm": ("vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "32"}),
}


class Film:
    """A fault in drawing or writing ends the film, and must not cost the episode its score."""

    def __init__(self, path: Path, render: Callable[[], Any], rate: float | None) -> None:
        self.path, self.render, self.rate = path, render, rate or USUAL_RATE
        self.every, self.frames = max(int(self.rate // LEAST_RATE), 1), 0
        self.buffer, self.fault = io.BytesIO(), ""
        self.stream: Any = None

    def add(self) -> None:
        """Call at every frame."""
        if self.frames % self.every == 0 and self.frames <= MAX_SECONDS * self.rate:
            self._attempt(self._encode)
        self.frames += 1

    def finish(self) -> str:
        """Write the file, or say why there is none."""
        self._attempt(self._write)
        return self.fault

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            if not self.fault:
                action()
        except Exception as error:
            self.fault = f"{type(error).__name__}: {' '.join(str(error).split())}"

    def _encode(self) -> None:
        import av

        picture = _sized(np.asarray(self.render(), np.uint8))
        if self.stream is None:
            suffix, (height, width, _) = self.path.suffix.lower(), picture.shape
            codec, options = CODECS[suffix]
            rate = Fraction(self.rate / self.every).limit_denominator(100)
            self.container = av.open(self.buffer, "w", suffix[1:])
            self.stream = self.container.add_stream(
                codec, rate, options, width=width, height=height
            )
        self.container.mux(self.stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))

    def _write(self) -> None:
        self.container.mux(self.stream.encode())
        self.container.close()
        files.write_atomically(self.path, self.buffer.getvalue())


def _sized(picture: np.ndarray) -> np.ndarray:
    """Large enough to see, with the even sides that the encoders need."""
    if (zoom := -(-LEAST_SIDE // min(picture.shape[:2]))) > 1:
        picture = picture.repeat(zoom, 0).repeat(zoom, 1)
    return picture[: len(picture) // 2 * 2, : picture.shape[1] // 2 * 2, :3]
