"""The update against a PPO written apart from it, on PyTorch's layers and distributions."""

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict

from jaxppo import Rollout, Spec, ppo

torch = pytest.importorskip("torch")
F, D = torch.nn.functional, torch.distributions

T, N = 6, 4
CASES = {
    "categorical": Spec((1, 9, 9), 3, True, stack=2),
    "gaussian": Spec((5,), 2, False),
    "beta": Spec((5,), 1, False),
}


def torch_forward(w, obs, name):
    if obs.ndim == 4:
        kernel = w["torso/conv_0/kernel"].permute(3, 2, 0, 1)
        obs = F.conv2d(obs / 255, kernel, w["torso/conv_0/bias"], 2).relu().permute(0, 2, 3, 1)
    x = obs.flatten(1) @ w["hidden/dense_0/kernel"] + w["hidden/dense_0/bias"]
    x = F.layer_norm(x, x.shape[1:], w["hidden/norm_0/scale"], w["hidden/norm_0/bias"]).relu()
    head = x @ w["policy/dense/kernel"] + w["policy/dense/bias"]
    if name == "categorical":
        policy = D.Categorical(logits=head)
    elif name == "gaussian":
        policy = D.Independent(D.Normal(head, w["policy/log_std"].exp()), 1)
    else:
        policy = D.Independent(D.Beta(*(1 + F.softplus(head)).chunk(2, dim=1)), 1)
    return policy, (x @ w["value/kernel"] + w["value/bias"])[:, 0]


def torch_advantages(rollout, last_value, config):
    value = np.concatenate([rollout.extras.value, last_value[None]])
    advantage = np.zeros((T + 1, N))
    for t, n in np.ndindex(T, N):
        t = T - 1 - t
        advantage[t, n] = rollout.reward[t, n] - value[t, n]
        if not rollout.terminated[t, n]:
            onward = 0 if rollout.truncated[t, n] else config.gae_lambda * advantage[t + 1, n]
            advantage[t, n] += config.gamma * (value[t + 1, n] + onward)
    return advantage[:T]


def torch_loss(w, rollout, advantage, config):
    def rows(x):
        return torch.tensor(np.asarray(x)[rollout.valid], dtype=torch.float64)

    policy, value = torch_forward(w, rows(rollout.obs), config.distribution)
    action, advantage, old_value = rows(rollout.action), rows(advantage), rows(rollout.extras.value)
    log_prob, entropy = (
        policy.log_prob((action + 1) / 2 if config.distribution == "beta" else action),
        policy.entropy(),
    )
    if config.distribution == "beta":  # stretched from [0, 1] to [-1, 1]
        log_prob, entropy = log_prob - np.log(2), entropy + np.log(2)
    ratio, clip = (log_prob - rows(rollout.extras.log_prob)).exp(), config.clip_coef
    scaled = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
    surrogate = torch.max(-scaled * ratio, -scaled * ratio.clamp(1 - clip, 1 + clip)).mean()
    target, held = old_value + advantage, old_value + (value - old_value).clamp(-clip, clip)
    critic = 0.5 * torch.max((value - target) ** 2, (held - target) ** 2).mean()
    return surrogate + config.vf_coef * critic - config.ent_coef * entropy.mean()


def random_rollout(rng, spec, agent, policy):
    shape = (T + 1, N, *spec.observation_shape)
    obs = (
        rng.integers(0, 256, shape, np.uint8)
        if spec.has_pictures
        else rng.normal(size=shape).astype("f4")
    )
    acted = agent.act(jax.random.key(1), policy, obs[:T].reshape(T * N, *shape[2:]))
    action, extras = jax.tree.map(lambda x: np.reshape(x, (T, N, *x.shape[1:])), acted)
    # As if from an older policy, so that both clips bite.
    extras = jax.tree.map(lambda x: x + rng.normal(0, 0.3, x.shape).astype("f4"), extras)
    terminated, truncated, valid = (
        np.zeros((T, N), bool),
        np.zeros((T, N), bool),
        np.ones((T, N), bool),
    )
    terminated[1, 0] = truncated[2, 1] = terminated[T - 1, 2] = True
    valid[2, 0] = valid[3, 1] = valid[0, 3] = False
    reward = rng.normal(size=(T, N)).astype("f4")
    return Rollout(obs[:T], action, extras, reward, terminated, truncated, valid), obs[T]


def flat(state):
    return flatten_dict(jax.device_get(state.policy.params["params"]), sep="/")


@pytest.mark.parametrize("name", CASES)
def test_loss_gradients_and_weights_match_pytorch(name):
    rng, spec, key = np.random.default_rng(0), CASES[name], jax.random.key(0)
    settings = {
        "distribution": name,
        "hidden_sizes": (7,),
        "precision": "float32",
        "ent_coef": 0.05,
    }
    settings |= {
        "conv_channels": (3,),
        "conv_kernels": (3,),
        "conv_strides": (2,),
        "clip_vloss": True,
    }
    config = ppo.Config(**settings, update_epochs=3)
    agent = ppo.make(spec, config)
    state = agent.init(key)
    params = jax.tree.map(
        lambda x: x + rng.normal(0, 0.2, x.shape).astype("f4"), state.policy.params
    )
    state = state._replace(policy=state.policy._replace(params=params))
    rollout, last_obs = random_rollout(rng, spec, agent, state.policy)

    w = {
        k: torch.tensor(v, dtype=torch.float64, requires_grad=True) for k, v in flat(state).items()
    }
    last_value = torch_forward(w, torch.tensor(last_obs).double(), name)[1].detach().numpy()
    advantage = torch_advantages(rollout, last_value, config)
    loss = torch_loss(w, rollout, advantage, config)
    loss.backward()

    # One step of plain descent at rate 1 moves the weights by the gradient.
    descent = ppo.make(spec, ppo.Config(**settings, update_epochs=1), optimizer=optax.sgd(1.0))
    moved, metrics = descent.update(
        key, descent.init(key)._replace(policy=state.policy), rollout, last_obs
    )
    assert metrics["loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert metrics["clipfrac"] > 0.2
    for k, before in flat(state).items():
        np.testing.assert_allclose(
            before - flat(moved)[k], w[k].grad, rtol=1e-3, atol=2e-5, err_msg=k
        )

    adam = torch.optim.Adam(w.values(), 0.75 * config.learning_rate, eps=1e-5)
    for _ in range(config.update_epochs):
        adam.zero_grad()
        torch_loss(w, rollout, advantage, config).backward()
        torch.nn.utils.clip_grad_norm_(w.values(), config.max_grad_norm)
        adam.step()
    for k, after in flat(agent.update(key, state, rollout, last_obs, progress=0.25)[0]).items():
        np.testing.assert_allclose(after, w[k].detach(), atol=1e-5, err_msg=k)
