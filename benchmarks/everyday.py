"""What users call besides training, on small and large inputs, each beside a peer if it has one."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np
import torch
from stable_baselines3 import PPO

import jaxppo
from benchmarks import output, torch_ppo, trainers
from benchmarks.process import run_python
from jaxppo import resolve
from jaxppo.runs import checkpoint
from jaxppo.runs.directory import RunDirectory

# What was timed, our seconds, and perhaps a peer and its seconds.
Row = tuple[Any, ...]
ENVS = "CartPole-v1", "CarRacing-v3", "Qbert-v5"
SB3 = "from stable_baselines3 import PPO; "


def timed(function: Callable[[], Any], seconds: float = 0.4) -> float:
    """The median call, the first left out."""
    function()
    end, times = time.perf_counter() + seconds, []
    while (start := time.perf_counter()) < end:
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def starts(folder: Path) -> Iterator[Row]:
    peer = "import stable_baselines3", run_python("-c", SB3)[1]
    yield "train --help", run_python("-m", "jaxppo.train", "--help")[1]
    yield "import jaxppo", run_python("-c", "import jaxppo")[1], *peer
    yield (
        "import jaxppo, and use jaxppo.ppo",
        run_python("-c", "import jaxppo as j; j.ppo")[1],
        *peer,
    )
    for env in ENVS:
        for name in ("cold", "again"):
            flags = ["--env", env, "--total-steps", "1", "--eval-episodes", "0"]
            flags += ["--run-dir", str(folder / f"{env}-{name}")]
            row = (run_python("-m", "jaxppo.train", *flags, cache=str(folder))[1],)
            if env == "CartPole-v1":
                row += (
                    "SB3",
                    run_python("-c", f"{SB3}PPO('MlpPolicy', '{env}', n_steps=1024).learn(1)")[1],
                )
            yield f"a run of one iteration, {env}, {name}", *row


def evaluations(folder: Path) -> Iterator[Row]:
    def evaluate(env: str, *flags: str) -> float:
        run = str(folder / f"{env}-cold")
        return run_python("-m", "jaxppo.evaluate", run, "--episodes", *flags, cache=str(folder))[1]

    for env, many in zip(ENVS, ("1000", "8", "8"), strict=True):
        yield f"evaluate, {env}, 1 episode", evaluate(env, "1")
        yield f"evaluate, {env}, {many} episodes", evaluate(env, many)
        yield f"evaluate, {env}, 1 episode filmed", evaluate(env, "1", "--video", f"{folder}/a.mp4")


def policies(folder: Path) -> Iterator[Row]:
    for name in ENVS:
        policy = jaxppo.load_policy(folder / f"{name}-cold")
        env, repeat = policy.config.gymnasium_env(), policy.config.action_repeat
        obs = env.reset(seed=0)[0]
        row = (timed(lambda policy=policy, obs=obs, n=repeat: [policy(obs) for _ in range(n)]),)
        if name != "CarRacing-v3":
            shape = policy.config.spec.observation_shape
            if len(shape) == 3:  # it is handed the stack ready made
                env.observation_space = gymnasium.spaces.Box(0, 255, shape, np.uint8)
            model = PPO("CnnPolicy" if len(shape) == 3 else "MlpPolicy", env, n_steps=64)
            row += "SB3's predict", timed(partial(model.predict, env.observation_space.sample()))
        yield f"a decision of a loaded policy, {name}", *row


def checkpoints(folder: Path) -> Iterator[Row]:
    path = folder / "saved"
    for name in ENVS[::2]:
        saved = RunDirectory(folder / f"{name}-cold").newest("step")
        tensors = {k: torch.tensor(x) for k, x in saved.arrays.items() if x.dtype == np.float32}
        theirs = timed(partial(torch.save, tensors, path)), timed(partial(torch.load, path))
        ours = timed(partial(checkpoint.write, path, saved.arrays, {}))
        size = f"{path.stat().st_size / 1e6:.2g} MB"
        yield f"write a checkpoint, {size}", ours, "torch.save, unsynced", theirs[0]
        ours = timed(partial(checkpoint.read, path))
        yield f"read a checkpoint, {size}", ours, "torch.load, unchecked", theirs[1]


def functions() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for steps, count in ((20, 3), (1000, 500)):
        reward, discount = rng.random((2, steps, count), np.float32)
        inputs = reward, discount, rng.random((steps + 1, count), np.float32), reward > 0.01, 0.9
        ours, theirs = (timed(partial(gae, *inputs)) for gae in (jaxppo.gae, torch_ppo.gae))
        yield f"gae, {steps} x {count}", ours, "a NumPy loop", theirs
    for given in ({"env": "CarRacing-v3", "backend": "subprocess"}, {"env": "Qbert-v5"}):
        settings = resolve.new_run(given | {"num_envs": 6, "num_steps": 50})
        spec, key = settings.env.spec, jax.random.key(0)
        agent = jaxppo.ppo.make(spec, settings.agent)
        state, no = agent.init(key), np.zeros((50, 6), bool)
        obs = rng.integers(0, 9, (50, 6, *spec.observation_shape)).astype(spec.dtype)
        acted = jax.vmap(agent.act, (None, None, 0))(key, state.policy, obs)
        rollout = jaxppo.Rollout(obs, *acted, rng.random((50, 6), np.float32), no, no, ~no)
        ours = timed(partial(agent.update, key, state, rollout, obs[0]), 1.5)
        peer = trainers.TRAINERS["torch-eager"](settings)
        theirs = [next(peer).update_seconds for _ in range(2)][-1]
        yield f"agent.update, {settings.run.preset}, 50 x 6", ours, "eager PyTorch", theirs


def main() -> None:
    args, rows = output.parser(__doc__).parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        parts = [part(Path(scratch)) for part in (starts, evaluations, policies, checkpoints)]
        for what, seconds, *peer in (row for part in [*parts, functions()] for row in part):
            rows.append({"what": what, "ms": 1000 * seconds})
            if peer:
                rows[-1] |= {"peer": peer[0], "its ms": 1000 * peer[1], "x": peer[1] / seconds}
            print(rows[-1], flush=True)
    output.publish(args.out / "everyday.json", rows)


if __name__ == "__main__":
    main()
