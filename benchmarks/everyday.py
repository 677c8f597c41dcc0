"""What users call besides long training, on small and large inputs, beside a peer if there is one.

Commands are timed whole, once each. Functions are medians. Nothing was tuned on Acrobot or Qbert.
"""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import torch
from stable_baselines3 import PPO

import jaxppo
from benchmarks import output, process, torch_ppo, trainers
from benchmarks.process import run_python
from benchmarks.timing import median
from jaxppo import presets
from jaxppo.storage import checkpoint
from jaxppo.storage.directory import RunDirectory

VECTOR, RACING, ATARI = "Acrobot-v1", "CarRacing-v3", "Qbert-v5"
MANY_EPISODES = {VECTOR: 200, RACING: 8, ATARI: 20}
SB3 = "import stable_baselines3 as sb3; from stable_baselines3.common import env_util, vec_env; "
# Its environments and its PPO, with the sizes of our preset.
SB3_RUNS = {
    VECTOR: (
        "env_util.make_vec_env('Acrobot-v1', {})",
        32,
        "'MlpPolicy', n_steps=32, device='cpu'",
    ),
    ATARI: (
        "vec_env.VecFrameStack(env_util.make_atari_env('ale_py:QbertNoFrameskip-v4', {}), 4)",
        8,
        "'CnnPolicy', n_steps=128, n_epochs=4",
    ),
}


class Timing(NamedTuple):
    """What was timed, our seconds, and perhaps a peer and its seconds."""

    what: str
    seconds: float
    peer: str | None = None
    peer_seconds: float = 0.0

    def row(self) -> output.Row:
        """Return the line of the table, in milliseconds."""
        row: output.Row = {"what": self.what, "ms": 1000 * self.seconds}
        if self.peer is not None:
            ratio = self.peer_seconds / self.seconds
            row |= {"peer": self.peer, "its ms": 1000 * self.peer_seconds, "x": ratio}
        return row


def starts(folder: Path) -> Iterator[Timing]:
    """Time imports and runs of one iteration. The other parts read the runs left in `folder`."""
    peer = "SB3", run_python("-c", "import stable_baselines3").seconds
    yield Timing("`train --help`", run_python("-m", "jaxppo.train", "--help").seconds)
    yield Timing("`import jaxppo`", run_python("-c", "import jaxppo").seconds, *peer)
    yield Timing(
        "`from jaxppo import ppo`", run_python("-c", "from jaxppo import ppo").seconds, *peer
    )
    for env in (VECTOR, RACING, ATARI):
        peer = ()
        if env in SB3_RUNS:
            make, count, options = SB3_RUNS[env]
            model = f"sb3.PPO({options}, env={make.format(count)}, batch_size=256)"
            code = f"{SB3}{model}.learn(1).save({str(folder / f'{env}.zip')!r})"
            peer = "SB3", run_python("-c", code).seconds
        for name in ("cold", "again"):
            flags = "--env", env, "--total-steps", 1
            run = process.train(folder / f"{env}-{name}", *flags, cache=str(folder))
            yield Timing(f"A run of one iteration, {env}, {name}", run.seconds, *peer)


def evaluations(folder: Path) -> Iterator[Timing]:
    """Time the `evaluate` command on one episode, on many, and with a video."""

    def ours(env: str, *flags: object) -> float:
        command = "-m", "jaxppo.evaluate", folder / f"{env}-cold", "--episodes", *flags
        return run_python(*command, cache=str(folder)).seconds

    def theirs(episodes: int) -> tuple[str, float]:
        """Time SB3 on Acrobot, where two barely trained policies' episodes are equally long."""
        make, count, _ = SB3_RUNS[VECTOR]
        model, env = (
            f"sb3.PPO.load({str(folder / VECTOR)!r}, device='cpu')",
            make.format(min(count, episodes)),
        )
        code = "from stable_baselines3.common.evaluation import evaluate_policy as score; "
        return "SB3", run_python("-c", f"{SB3}{code}score({model}, {env}, {episodes})").seconds

    for env, many in MANY_EPISODES.items():
        for count in (1, many):
            what = f"`evaluate`, {env}, {count} {'episode' if count == 1 else 'episodes'}"
            yield Timing(what, ours(env, count), *(theirs(count) if env == VECTOR else ()))
        yield Timing(
            f"`evaluate --video`, {env}, 1 episode", ours(env, 1, "--video", folder / "a.mp4")
        )


def policies(folder: Path) -> Iterator[Timing]:
    """Time one decision of a loaded policy, with all the frames that it lasts."""
    for name in (VECTOR, RACING, ATARI):
        policy, peer = jaxppo.load_policy(folder / f"{name}-cold"), ()
        frames = [policy.make_env().reset(seed=0)[0]] * policy.settings.env.action_repeat
        if name in SB3_RUNS:  # it is handed its input ready made
            model = PPO.load(folder / name, device="cpu" if name == VECTOR else "auto")
            obs = model.observation_space.sample()
            peer = "SB3's `predict`", median(partial(model.predict, obs))
        ours = median(lambda policy=policy, frames=frames: list(map(policy, frames)))
        yield Timing(f"A decision of a loaded policy, {name}", ours, *peer)


def checkpoints(folder: Path) -> Iterator[Timing]:
    """Time the writing and the reading of a small checkpoint and of a large one."""
    path = folder / "saved"

    def save(tensors: dict[str, torch.Tensor]) -> None:
        with path.open("wb") as file:
            torch.save(tensors, file)
            file.flush()
            os.fsync(file.fileno())

    for name in (VECTOR, ATARI):
        arrays = RunDirectory(folder / f"{name}-cold").latest().arrays
        tensors = {k: torch.tensor(x) for k, x in arrays.items() if x.dtype == np.float32}
        theirs = median(partial(save, tensors)), median(partial(torch.load, path))
        ours = median(partial(checkpoint.write, path, arrays, {}))
        size = f"{path.stat().st_size / 1e6:.2g} MB"
        yield Timing(f"Write a checkpoint, {size}", ours, "`torch.save`, no checksum", theirs[0])
        ours = median(partial(checkpoint.read, path))
        yield Timing(f"Read a checkpoint, {size}", ours, "`torch.load`, no checksum", theirs[1])


def functions(_: Path) -> Iterator[Timing]:
    """Time `gae` and an agent's update, as a user's own loop calls them."""
    rng = np.random.default_rng(0)
    for steps, count in ((20, 3), (1000, 500)):
        reward, discount = rng.random((2, steps, count), np.float32)
        inputs = reward, discount, rng.random((steps + 1, count), np.float32), reward > 0.01, 0.9
        ours, theirs = (median(partial(gae, *inputs)) for gae in (jaxppo.gae, torch_ppo.gae))
        yield Timing(f"`gae`, {steps} x {count}", ours, "a NumPy loop", theirs)
    size = 50, 6
    for given in ({"env": RACING, "backend": "subprocess"}, {"env": ATARI}):
        settings = presets.load(**given, num_steps=size[0], num_envs=size[1])
        spec, key = settings.spec, jax.random.key(0)
        agent = jaxppo.ppo.make(spec, settings.agent)
        state, no = agent.init(key), np.zeros(size, bool)
        obs = rng.integers(0, 9, (*size, *spec.observation_shape)).astype(spec.single_frame.dtype)
        acted = jax.vmap(agent.act, (None, None, 0))(key, state.policy, obs)
        rollout = jaxppo.Rollout(obs, *acted, rng.random(size, np.float32), no, no, ~no)
        ours = median(partial(agent.update, key, state, rollout, obs[0]), 2)
        peer = trainers.TRAINERS["torch-eager"](settings)
        theirs = min(next(peer).update_seconds for _ in range(3))
        yield Timing(
            f"`agent.update`, `{settings.run.preset}`, 50 x 6", ours, "eager PyTorch", theirs
        )


def main() -> None:
    """Print the table that the command line asks for, and save it as JSON."""
    parts = {x.__name__: x for x in (evaluations, policies, checkpoints, functions)}
    parser = output.parser(__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts, help="after the starts")
    args, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for part in (starts, *map(parts.get, args.parts)):
            for timing in part(Path(scratch)):
                rows.append(timing.row())
                print(rows[-1], flush=True)
    output.publish(args.out / "everyday.json", rows)


if __name__ == "__main__":
    main()
