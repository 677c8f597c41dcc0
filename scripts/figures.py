"""Draw the pictures of the docs: `python -m scripts.figures RUN_DIR`, for a CarRacing run.

`jaxppo.plot` and `jaxppo.pretrain` draw the others.
"""

import sys

import gymnasium
import numpy as np
from PIL import Image

import jaxppo

SEED = 0


def lap(run_dir: str, env_id: str, every: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Drive one lap, and return its observations and a large picture of every so many frames."""
    policy, env = jaxppo.load_policy(run_dir), gymnasium.make(env_id, render_mode="rgb_array")
    observations, pictures, done = [env.reset(seed=SEED)[0]], [], False
    while not done:
        if len(observations) % every == 0:
            pictures.append(env.render())
        observation, _, terminated, truncated, _ = env.step(policy(observations[-1]))
        observations.append(observation)
        done = terminated or truncated
    return observations, pictures


def main(run_dir: str) -> None:
    """Write `docs/lap.gif` and `docs/side-by-side.png` from the policy of a run."""
    theirs, pictures = lap(run_dir, "CarRacing-v3", every=3)
    frames = [Image.fromarray(x).resize((360, 240), Image.Resampling.BOX) for x in pictures]
    palette = Image.fromarray(np.concatenate(pictures[::20])).quantize(
        32, Image.Quantize.FASTOCTREE
    )
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save("docs/lap.gif", save_all=True, append_images=rest, duration=60, loop=0)

    ours, _ = lap(run_dir, "jaxppo:jaxppo/CarRacing-v3", every=1000)
    rows = [np.hstack([frames[t] for t in (0, 15, 60, 80, 120)]) for frames in (theirs, ours)]
    Image.fromarray(np.vstack(rows).repeat(2, axis=0).repeat(2, axis=1)).save(
        "docs/side-by-side.png"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
