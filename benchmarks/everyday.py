"""What users call besides long training, on small and large inputs, beside a peer if there is one.

Commands are timed whole, once each. Functions are medians. Nothing was tuned on Acrobot or Qbert.
"""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from stable_baselines3 import PPO

import jaxppo
from benchmarks import output, process, torch_ppo, trainers
from benchmarks.process import run_python
from benchmarks.timing import median
from jaxppo import resolve
from jaxppo.runs import checkpoint
from jaxppo.runs.directory import RunDirectory

# What was timed, our seconds, and perhaps a peer and its seconds.
Row = tuple[Any, ...]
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


def starts(folder: Path) -> Iterator[Row]:
    peer = "SB3", run_python("-c", "import stable_baselines3").seconds
    yield "`train --help`", run_python("-m", "jaxppo.train", "--help").seconds
    yield "`import jaxppo`", run_python("-c", "import jaxppo").seconds, *peer
    yield "`from jaxppo import ppo`", run_python("-c", "from jaxppo import ppo").seconds, *peer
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
            yield f"A run of one iteration, {env}, {name}", run.seconds, *peer


def evaluations(folder: Path) -> Iterator[Row]:
    def ours(env: str, *flags: object) -> float:
        command = "-m", "jaxppo.evaluate", folder / f"{env}-cold", "--episodes", *flags
        return run_python(*command, cache=str(folder)).seconds

    def theirs(episodes: int) -> Row:
        """Only on Acrobot are two barely trained policies' episodes equally long."""
        make, count, _ = SB3_RUNS[VECTOR]
        model, env = (
            f"sb3.PPO.load({str(folder / VECTOR)!r}, device='cpu')",
            make.format(min(count, episodes)),
        )
        code = "from stable_baselines3.common.evaluation import evaluate_policy as score; "
        return "SB3", run_python("-c", f"{SB3}{code}score({model}, {env}, {episodes})").seconds

    for env, many in MANY_EPISODES.items():
        for count in (1, many):
            what = f"`evaluate`, {env}, {count} episode{'s' * (count > 1)}"
            yield what, ours(env, count), *(theirs(count) if env == VECTOR else ())
        yield f"`evaluate --video`, {env}, 1 episode", ours(env, 1, "--video", folder / "a.mp4")


def policies(folder: Path) -> Iterator[Row]:
    for name in (VECTOR, RACING, ATARI):
        policy, peer = jaxppo.load_policy(folder / f"{name}-cold"), ()
        frames = [policy.config.gymnasium_env().reset(seed=0)[0]] * policy.config.action_repeat
        if name in SB3_RUNS:  # it is handed its input ready made
            model = PPO.load(folder / name, device="cpu" if name == VECTOR else "auto")
            obs = model.observation_space.sample()
            peer = "SB3's `predict`", median(partial(model.predict, obs))
        ours = median(lambda policy=policy, frames=frames: list(map(policy, frames)))
        yield f"A decision of a loaded policy, {name}", ours, *peer


def checkpoints(folder: Path) -> Iterator[Row]:
    path = folder / "saved"

    def save(tensors: dict[str, torch.Tensor]) -> None:
        with path.open("wb") as file:
            torch.save(tensors, file)
            file.flush()
            os.fsync(file.fileno())

    for name in (VECTOR, ATARI):
        arrays = RunDirectory(folder / f"{name}-cold").newest("step").arrays
        tensors = {k: torch.tensor(x) for k, x in arrays.items() if x.dtype == np.float32}
        theirs = median(partial(save, tensors)), median(partial(torch.load, path))
        ours = median(partial(checkpoint.write, path, arrays, {}))
        size = f"{path.stat().st_size / 1e6:.2g} MB"
        yield f"Write a checkpoint, {size}", ours, "`torch.save`, no checksum", theirs[0]
        ours = median(partial(checkpoint.read, path))
        yield f"Read a checkpoint, {size}", ours, "`torch.load`, no checksum", theirs[1]


def functions(_: Path) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for steps, count in ((20, 3), (1000, 500)):
        reward, discount = rng.random((2, steps, count), np.float32)
        inputs = reward, discount, rng.random((steps + 1, count), np.float32), reward > 0.01, 0.9
        ours, theirs = (median(partial(gae, *inputs)) for gae in (jaxppo.gae, torch_ppo.gae))
        yield f"`gae`, {steps} x {count}", ours, "a NumPy loop", theirs
    size = 50, 6
    for given in ({"env": RACING, "backend": "subprocess"}, {"env": ATARI}):
        settings = resolve.new_run(given | {"num_steps": size[0], "num_envs": size[1]})
        spec, key = settings.env.spec, jax.random.key(0)
        agent = jaxppo.ppo.make(spec, settings.agent)
        state, no = agent.init(key), np.zeros(size, bool)
        obs = rng.integers(0, 9, (*size, *spec.observation_shape)).astype(spec.dtype)
        acted = jax.vmap(agent.act, (None, None, 0))(key, state.policy, obs)
        rollout = jaxppo.Rollout(obs, *acted, rng.random(size, np.float32), no, no, ~no)
        ours = median(partial(agent.update, key, state, rollout, obs[0]), 2)
        peer = trainers.TRAINERS["torch-eager"](settings)
        theirs = min(next(peer).update_seconds for _ in range(3))
        yield f"`agent.update`, `{settings.run.preset}`, 50 x 6", ours, "eager PyTorch", theirs


def main() -> None:
    parts = {x.__name__: x for x in (evaluations, policies, checkpoints, functions)}
    parser = output.parser(__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts, help="after the starts")
    args, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        for part in (starts, *map(parts.get, args.parts)):
            for what, seconds, *peer in part(Path(scratch)):
                rows.append({"what": what, "ms": 1000 * seconds})
                if peer:
                    rows[-1] |= {"peer": peer[0], "its ms": 1000 * peer[1], "x": peer[1] / seconds}
                print(rows[-1], flush=True)
    output.publish(args.out / "everyday.json", rows)


if __name__ == "__main__":
    main()
