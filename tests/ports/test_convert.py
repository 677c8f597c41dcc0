"""Converted files against PyTorch models that are run as their own systems ran them."""

import cv2
import gymnasium
import jax
import numpy as np
import pytest

import jaxppo
from jaxppo import convert, ppo, presets
from jaxppo.parts import OwnParts, make_agent
from tests.commands import call, latest, refusal

torch = pytest.importorskip("torch")
originals = pytest.importorskip("benchmarks.originals")

LUMA = [0.299, 0.587, 0.114]
RACE, BREAKOUT = ["--env", "CarRacing-v3"], ["--env", "Breakout-v5"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def frames():
    env = gymnasium.make("CarRacing-v3")
    env.reset(seed=0)
    return [env.step(np.array([0.02, 0.4, 0]))[0] for _ in range(72)][40:]


def lively(model):
    """Weights whose outputs depend on the picture, and running statistics that would mislead."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(tensor * 2 if tensor.ndim > 1 else tensor + 0.1 * torch.rand_like(tensor))
            assert "running" not in name or tensor.any()
    return model


def converted(tmp_path, saved, *flags, **options):
    paths = [tmp_path / f"{i}.pt" for i in range(len(saved))]
    for path, contents in zip(paths, saved, strict=True):
        torch.save(contents, path, **options)
    call(*paths, *flags, "--run-dir", tmp_path / "run", command=convert)
    return jaxppo.load_policy(tmp_path / "run", actions="mode")


def assert_drives_like(policy, frames, repeat, stack, preprocess, decide):
    seen, actions = [], []
    for t, frame in enumerate(frames):
        if t % repeat == 0:
            seen = [*(seen or [preprocess(frame)] * stack), preprocess(frame)][-stack:]
            with torch.no_grad():
                actions.append(decide(torch.tensor(np.concatenate(seen)[None]).float()))
        np.testing.assert_allclose(policy(frame), actions[-1], atol=1e-4)
    assert np.ptp(actions, axis=0).max() > 1e-3


def test_racer_gaussian(frames, tmp_path):
    actor, critic = lively(originals.GaussianActor()), originals.GaussianCritic()
    saved = {"actor": actor.state_dict(), "critic": critic.state_dict(), "episode": 3}
    saved |= {"timesteps": np.int64(9), "best_eval": np.mean([1.0, 2.0])}
    policy = converted(tmp_path, [saved], *RACE, "--preset", "racer-gaussian")

    def preprocess(frame):
        return (cv2.resize(frame, (84, 84), interpolation=cv2.INTER_AREA) @ LUMA)[None] / 255

    assert_drives_like(policy, frames[:8], 1, 4, preprocess, lambda x: actor(x)[0, :3].numpy())


def test_racer_latent_from_a_file_of_before_pytorch_1_6(frames, tmp_path):
    model = lively(originals.Latent())
    saved = [model.main.state_dict(), model.state_dict()]
    flags = [*RACE, "--preset", "racer-latent"]
    policy = converted(tmp_path, saved, *flags, _use_new_zipfile_serialization=False)

    def preprocess(frame):
        small = cv2.resize(frame[:84], (64, 64), interpolation=cv2.INTER_NEAREST)
        return small.transpose(2, 0, 1) / 255

    def decide(x):
        alpha, beta = (1 + torch.nn.functional.softplus(model(model.main(x))[0][0])).chunk(2)
        return (alpha / (alpha + beta)).numpy() * [2, 1, 1] - [1, 0, 0]

    assert_drives_like(policy, frames, 4, 1, preprocess, decide)

    # The encoder's own file gives the same encoder, and training leaves it alone unless told.
    flags += ["--encoder-path", tmp_path / "0.pt", "--num-steps", 4, "--total-steps", 8]
    call(*flags, "--eval-episodes", 0, "--run-dir", tmp_path / "frozen")
    call(*flags, "--eval-episodes", 0, "--run-dir", tmp_path / "free", "--train-encoder")
    given = policy.decider.weights.statistics["latent"]["kernel"]
    frozen, free = (latest(tmp_path / name).arrays for name in ("frozen", "free"))
    np.testing.assert_array_equal(frozen["agent/policy/statistics/latent/kernel"], given)
    moved = free["agent/policy/params/params/torso/encoder/latent/kernel"] - given
    assert 0 < np.abs(moved).max() < 0.005


@pytest.mark.parametrize("preset", ["td3-deep", "ddpg-deep"])
def test_the_deep_actors(preset, frames, tmp_path):
    actor = lively(originals.Deep(0, 3))
    actor.linear[2].weight.data *= 0.2
    actor.linear[2].bias.data = torch.tensor([0.0, 0.5, -0.5])
    policy = converted(tmp_path, [actor.state_dict()], *RACE, "--preset", preset)

    def decide(x):
        return np.clip(actor(x)[0].tanh().numpy(), [-1, 0, 0], 1) * [2, 1, 1] - [1, 0, 0]

    assert_drives_like(policy, frames, 8, 4, lambda x: (x @ LUMA)[None] / 128 - 1, decide)


@pytest.mark.parametrize("preset", ["atari", "atari-lenet"])
def test_the_atari_models_and_training_one_further(preset, tmp_path):
    if preset == "atari":
        model, scale = lively(originals.Nature(4)), 255
        saved = [model.state_dict()]
    else:
        model, scale = originals.Separate(originals.LeNet(4), originals.LeNet(1)), 1
        saved = [model.critic.state_dict(), model.actor.state_dict()]
    sizes = ["--num-envs", 2, "--num-steps", 2, "--total-steps", 4, "--eval-episodes", 0]
    policy = converted(tmp_path, saved, *BREAKOUT, "--preset", preset, *sizes, "--learning-rate", 0)
    assert policy.settings.env.sticky_actions == (0.25 if preset == "atari" else 0)
    obs = np.random.default_rng(0).integers(0, 256, (16, 4, 84, 84), np.uint8)
    exact = policy.settings.replace(precision="float32")
    agent, weights = ppo.make(exact.spec, exact.agent), policy.decider.weights
    action, extras = agent.act(jax.random.key(0), weights, obs)
    with torch.no_grad():
        logits, value = model(torch.tensor(obs) / scale)
    log_prob = logits.log_softmax(1).numpy()[np.arange(16), action]
    np.testing.assert_allclose([extras.log_prob, extras.value], [log_prob, value], atol=1e-4)

    call("--run-dir", tmp_path / "run", "--resume")
    trained = jaxppo.load_policy(tmp_path / "run")
    assert trained.step == 4
    jax.tree.map(np.testing.assert_array_equal, trained.decider.weights, weights)


def count(tree):
    return sum(x.size for x in jax.tree.leaves(tree))


@pytest.mark.parametrize(
    ("env", "preset", "actor", "critic"),
    [
        ("Breakout-v5", "atari-lenet", 262_510, 262_255),
        ("CarRacing-v3", "racer-gaussian", 1_687_398, 1_684_833),
        ("CarRacing-v3", "racer-latent", 128_906, 127_401),
        ("CarRacing-v3", "td3-deep", 4_383_883, 2 * 4_383_911),
        ("CarRacing-v3", "ddpg-deep", 4_383_883, 4_383_911),
    ],
)
def test_parameter_counts(env, preset, actor, critic):
    agent = make_agent(presets.load(preset, env), OwnParts())
    state = jax.eval_shape(agent.init, jax.random.key(0))
    params = state.policy.params["params"]
    critics = params.pop("critic", None) or state.critics["params"]
    assert (count(params), count(critics)) == (actor, critic)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("loading ran the file's code",)


@pytest.mark.parametrize(
    ("contents", "preset", "message"),
    [
        (lambda: originals.Nature(6), "atari", "has shape (6,), but should have (4,)"),
        (lambda: originals.LeNet(4), "atari", "there is no conv.7.bias"),
        (lambda: originals.LeNet(1), "atari-lenet", "has shape (1,), but should have (4,)"),
        (lambda: originals.LeNet(4), "atari-fast", "--preset must be one of"),
        (Trap, "atari", "not a file of PyTorch weights"),
    ],
)
def test_a_wrong_file_is_refused(contents, preset, message, tmp_path, capsys):
    model = contents()
    torch.save(model if isinstance(model, Trap) else model.state_dict(), tmp_path / "a.pt")
    flags = [tmp_path / "a.pt", *BREAKOUT, "--preset", preset, "--run-dir", tmp_path / "run"]
    assert message in refusal(capsys, *flags, command=convert)
    assert not (tmp_path / "run").exists()
