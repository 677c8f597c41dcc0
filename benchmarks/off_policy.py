"""TD3's updates per second against PyTorch's, and what a larger replay costs.

Ours include sampling, stacking and new priorities. PyTorch's are handed one ready batch.
"""

import statistics
from collections.abc import Callable

import jax
import numpy as np

from benchmarks import output, process, timing
from jaxppo import Rollout, hardware, presets, td3
from jaxppo.agents import replay
from jaxppo.fields import Values
from jaxppo.hardware import devices
from jaxppo.settings.whole import Settings

# Small networks on large frames leave the replay as much of the time as they can.
FRAMES: Values = {
    "dashboard_reader": False,
    "frame_size": 96,
    "frame_stack": 4,
    "minibatch_size": 32,
}
FRAMES |= {"conv_channels": (8,), "conv_kernels": (8,), "conv_strides": (8,)}
DEEP = {"preset": "td3-deep", "buffer_size": 10_000}
CASES: dict[str, tuple[Values, list[str]]] = {
    "td3": ({"preset": "td3"}, ["jaxppo", "torch-tuned", "torch-eager"]),
    "td3-deep": (DEEP, ["jaxppo", "torch-tuned", "torch-eager"]),
    "vectors-100k": ({"preset": "td3", "buffer_size": 100_000}, ["jaxppo"]),
    "vectors-1m": ({"preset": "td3", "buffer_size": 1_000_000}, ["jaxppo"]),
    "frames-100k": ({"preset": "td3", "buffer_size": 100_000} | FRAMES, ["jaxppo"]),
    "frames-1m": ({"preset": "td3", "buffer_size": 1_000_000} | FRAMES, ["jaxppo"]),
}


def ours(settings: Settings) -> tuple[Callable[[], int], float]:
    """Fill a replay, and return a function that makes and counts updates, and the replay's GB."""
    spec, key, rng = settings.spec, jax.random.key(0), np.random.default_rng(0)
    agent = td3.make(spec, settings.agent)
    size = agent.num_steps, spec.num_envs
    obs = rng.random((*size, *spec.observation_shape)) * (255 if spec.has_pictures else 1)
    action, reward = rng.uniform(-1, 1, (*size, spec.action_size)), rng.normal(size=size)
    no = np.zeros(size, bool)
    rollout = jax.device_put(
        Rollout(obs.astype(spec.single_frame.dtype), action, None, reward, no, no, ~no)
    )
    state, rows = agent.init(key), settings.agent.replay_rows(spec)
    add = jax.jit(replay.add, static_argnums=(2, 3), donate_argnums=0)
    for _ in range(rows // agent.num_steps + 1):
        state = state._replace(replay=add(state.replay, rollout, spec, settings.agent.n_step))
    update = hardware.jit(agent.update, donate_argnums=1)

    def run() -> int:
        nonlocal state
        before = int(state.updates)
        state, _ = update(jax.random.key(before), state, rollout, rollout.obs[0], 0.5)
        return int(state.updates) - before

    return run, sum(x.nbytes for x in jax.tree.leaves(state.replay)) / 1e9


def theirs(settings: Settings, tuned: bool) -> Callable[[], int]:
    """Return a function that makes and counts PyTorch's updates, all on one ready batch."""
    import torch

    from benchmarks import originals, torch_td3

    spec, config = settings.spec, settings.agent
    size, axes = config.minibatch_size, spec.action_size
    device = "cpu" if devices.on_cpu() else "cuda"
    torch.set_default_device(device)
    shapes = [(0, axes), *[(axes, 1)] * config.num_critics]
    layout = torch.channels_last if tuned and spec.has_pictures else torch.contiguous_format
    if spec.has_pictures:
        networks = [originals.Deep(*shape).to(memory_format=layout) for shape in shapes]
    else:
        networks = [
            torch_td3.Dense(spec.single_frame.size + i, config.hidden_sizes, o) for i, o in shapes
        ]
    agent = torch_td3.TD3(networks[0], networks[1:], config, fused=tuned)
    if tuned:
        narrow = torch.autocast(device, enabled=devices.resolve_precision("auto") == "bfloat16")
        agent.critic_loss = torch.compile(narrow(agent.critic_loss))
        agent.actor_loss = torch.compile(narrow(agent.actor_loss))
    obs = torch.rand(2, size, *spec.observation_shape)
    obs, next_obs = (x.contiguous(memory_format=layout) for x in obs)
    reward, discount, weight = torch.rand(3, size)
    batch = torch_td3.Batch(obs, torch.rand(size, axes), reward, 0.9 * discount, next_obs, weight)

    def run() -> int:
        for _ in range(config.policy_frequency):
            agent.update(batch, torch.randn(size, axes))[0].cpu()
        return config.policy_frequency

    return run


def measure(case: str, trainer: str, seconds: float) -> output.Row:
    """Time one trainer's updates on one case for `seconds`, in this process."""
    given = {"env": "CarRacing-v3", "learning_starts": 0} | CASES[case][0]
    settings = presets.load(**given)
    tuned = trainer == "torch-tuned"
    run, gigabytes = ours(settings) if trainer == "jaxppo" else (theirs(settings, tuned), None)
    counts = []
    times = timing.calls(lambda: counts.append(run()), seconds)
    rates = np.divide(counts[1:], times).tolist()
    low, high = np.quantile(rates, [0.1, 0.9]).tolist()
    return {"updates/s": statistics.median(rates), "10%": low, "90%": high, "replay GB": gigabytes}


def main() -> None:
    """Print the table that the command line asks for, and save it as JSON."""
    parser = output.parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--trainers", nargs="+", help="only these")
    parser.add_argument("--seconds", type=float, default=4, help="timed for each row")
    args = parser.parse_args()
    rows = []
    for case in args.cases:
        for trainer in (x for x in CASES[case][1] if x in (args.trainers or [x])):
            child = process.call(measure, case, trainer, args.seconds)
            row = child.result | {"peak GB": child.gigabytes}
            rows.append({"case": case, "trainer": trainer} | row)
            print(rows[-1], flush=True)
    output.publish(args.out / "off_policy.json", rows)


if __name__ == "__main__":
    main()
