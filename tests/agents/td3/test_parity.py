"""Updates against the PyTorch TD3 of the benchmarks, on the same batches and noise."""

import jax
import numpy as np
import pytest

from jaxppo import Rollout, Spec, td3
from jaxppo.agents import replay

torch = pytest.importorskip("torch")
torch_td3 = pytest.importorskip("benchmarks.torch_td3")

SPEC, T, BATCH = Spec((5,), 2, False, num_envs=4), 8, 16


def in_torchs_order(params):
    last = params.get("policy") or params["value"]
    hidden, norm = params["hidden"]["dense_0"], params["hidden"]["norm_0"]
    parts = hidden["kernel"].T, hidden["bias"], norm["scale"], norm["bias"]
    return [np.array(x) for x in (*parts, last["kernel"].T, last["bias"])]


def weights(actor, critics):
    networks = [actor["params"], *critics["params"].values()]
    return [x for network in networks for x in in_torchs_order(network)]


@pytest.mark.parametrize(("critics", "delay", "noise"), [(2, 2, 0.6), (2, 3, 0.2), (1, 1, 0.0)])
def test_losses_targets_delay_and_priorities_match_pytorch(critics, delay, noise):
    config = td3.Config(
        **{"num_critics": critics, "policy_frequency": delay, "policy_noise": noise},
        **{"hidden_sizes": (7,), "minibatch_size": BATCH, "updates_per_step": 0.0, "tau": 0.3},
        **{"learning_starts": 0, "buffer_size": 400, "anneal_lr": False, "learning_rate": 0.01},
        **{"precision": "float32", "initialiser": "uniform", "saturation_coef": 0.1},
    )
    agent, rng = td3.make(SPEC, config), np.random.default_rng(0)
    state = agent.init(jax.random.key(0))
    networks = [torch_td3.Dense(5, (7,), 2), *(torch_td3.Dense(7, (7,), 1) for _ in range(critics))]
    parameters = torch.nn.ModuleList(networks).parameters()
    for parameter, value in zip(
        parameters, weights(state.policy.params, state.critics), strict=True
    ):
        parameter.data = torch.tensor(value)
    theirs = torch_td3.TD3(networks[0], networks[1:], config, fused=False)

    for i in range(6):
        obs, action, reward = (rng.normal(size=(T, 4, *x)).astype("f4") for x in ([5], [2], []))
        ends = rng.random((T, 4)) < 0.2
        rollout = Rollout(
            obs, np.tanh(action), None, reward, ends, ends & False, np.ones_like(ends)
        )
        key, memory = jax.random.key(i), replay.add(state.replay, rollout, SPEC, config.n_step)
        choice_key, noise_key = jax.random.split(jax.random.fold_in(jax.random.split(key)[0], 0))
        choice = replay.choose(choice_key, memory, BATCH)
        weight = np.asarray(choice.probability) ** -0.7  # halfway from 0.4 to 1
        batch = (*replay.read(memory, choice, SPEC, 3, config.gamma), weight / weight.max())
        *batch, draws = (
            torch.tensor(np.array(x)) for x in (*batch, jax.random.normal(noise_key, (BATCH, 2)))
        )
        errors, critic_loss, actor_loss = theirs.update(torch_td3.Batch(*batch), draws)

        state, metrics = agent.update(key, state, rollout, obs[0], progress=0.5)
        assert metrics["value_loss"] == pytest.approx(critic_loss.item(), rel=1e-4)
        assert metrics["policy_loss"] == pytest.approx(float(actor_loss or 0), abs=1e-5)
        ours = weights(state.policy.params, state.critics) + weights(*state.targets)
        for a, b in zip(
            ours, [*theirs.both.parameters(), *theirs.targets.parameters()], strict=True
        ):
            np.testing.assert_allclose(a, b.detach(), atol=2e-5)
        if critics == 1:  # with noise, a row that is drawn twice has two errors
            leaves = np.reshape(state.replay.sums[0], (4, -1))[choice.env, choice.row]
            np.testing.assert_allclose(leaves, (errors.numpy() + 1e-3) ** 0.6, rtol=1e-3)
