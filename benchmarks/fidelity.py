"""How closely the simulator follows Gymnasium's CarRacing-v3: tracks, returns, physics, pixels."""

from collections.abc import Callable, Iterator

import numpy as np
from gymnasium.envs.box2d import CarRacing

from benchmarks import mirror, output
from jaxppo.envs.car_racing.numpy_batch import seeded_outline

Rows = Iterator[tuple[str, str]]
DRIVERS = {
    "uniform random actions": lambda seed: mirror.random_driver(seed, 1),
    "random actions held for 8 frames": lambda seed: mirror.random_driver(seed, 8),
    "a road follower's actions": lambda seed: mirror.follow_road,
}


def tracks(blind: CarRacing, seeds: int) -> Rows:
    """Count the seeds from which both make the same track. `blind` need not draw."""
    errors = []
    for seed in range(seeds):
        blind.reset(seed=seed)
        line, theirs = seeded_outline(np.random.default_rng(seed)), np.array(blind.track)[:, 2:]
        ours = np.stack([line.x, line.y], axis=1)[: line.length]
        errors.append(np.abs(ours - theirs).max() if len(ours) == len(theirs) else np.inf)
    same = np.sum(np.array(errors) < 0.01)
    yield "Tracks with the same tiles, within 0.01", f"{same} of {seeds}; worst {max(errors):.0e}"


def returns(blind: CarRacing, seeds: int) -> Rows:
    """Count, for each driver, the seeds on which equal actions earn nearly equal returns."""
    for name, make_driver in DRIVERS.items():
        close = 0
        for seed in range(seeds):
            blind.reset(seed=seed)
            state, driver, gap = mirror.seeded_state(seed), make_driver(seed), 0.0
            for _ in range(200):
                action = driver(blind)
                _, reward, terminated, *_ = blind.step(action)
                state, outcome = mirror.advance(state, action)
                gap += reward - float(outcome.reward)
                if terminated:
                    break
            close += abs(gap) <= 1000 / len(blind.track) + 0.01
        yield f"Return after 200 frames within a tile: {name}", f"{close} of {seeds}"


def physics(blind: CarRacing, seeds: int) -> Rows:
    """Measure how far the two cars drift apart in each manoeuvre."""
    for name in mirror.MANOEUVRES:
        errors = [mirror.manoeuvre_error(blind, name, seed, 50) for seed in range(seeds)]
        yield f"Distance 50 frames after a copied state: {name}", spread(errors, np.median)


def pixels(world: CarRacing, episodes: int, frames: int, copied: bool) -> Rows:
    """Measure how the frames differ, with the state `copied` at every frame or left to drift."""
    errors = []
    for seed in range(episodes):
        driver = list(DRIVERS.values())[seed % len(DRIVERS)](seed)
        frame, state, episode = world.reset(seed=seed)[0], mirror.seeded_state(seed), []
        for _ in range(frames):
            shown = mirror.copy_state(world, state) if copied else state
            episode.append(mirror.pixel_error(mirror.draw(shown), frame))
            action = driver(world)
            frame, _, terminated, *_ = world.step(action)
            state, _ = mirror.advance(state, action)
            if terminated:
                break
        errors.append(np.mean(episode))
    how = (
        "whole episodes from equal states" if copied else "100 frames from equal seeds and actions"
    )
    yield f"Pixel error of 255, {episodes} x {how}", spread(errors, np.mean)


def spread(errors: list[float], centre: Callable[[list[float]], float]) -> str:
    """Describe errors by their `centre`, such as the mean, and by the worst of them."""
    return f"{centre.__name__} {centre(errors):.2g}; worst {max(errors):.2g}"


def main() -> None:
    """Print the table of every measure, and save it as JSON."""
    args = output.parser(__doc__).parse_args()
    blind, world = mirror.original(draws=False), mirror.original()
    parts = [tracks(blind, 1000), returns(blind, 100), physics(blind, 20)]
    parts += [pixels(world, 6, 1000, copied=True), pixels(world, 30, 100, copied=False)]
    rows = [{"measure": name, "result": result} for part in parts for name, result in part]
    output.publish(args.out / "fidelity.json", rows)


if __name__ == "__main__":
    main()
