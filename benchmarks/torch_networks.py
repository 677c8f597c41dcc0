"""The distributions and networks of the PyTorch PPO."""

import math

import torch
from torch import Tensor, nn

from benchmarks import originals
from benchmarks.recipe import Recipe, VectorEnv

BETA_MARGIN = 1e-6  # A Beta's log-density is not finite at 0 and 1.


# torch.distributions checks its arguments on the host, and would sync at every call.
class Categorical:
    """A choice among actions, from logits."""

    def __init__(self, outputs: Tensor) -> None:
        self.logits = outputs

    def sample(self) -> Tensor:
        """Draw an action from each distribution, by the Gumbel-max trick."""
        return (self.logits - torch.empty_like(self.logits).exponential_().log()).argmax(-1)

    def log_prob(self, action: Tensor) -> Tensor:
        """Compute the log-probability of each action: [batch]."""
        return self.logits.log_softmax(-1).gather(-1, action[:, None])[:, 0]

    def entropy(self) -> Tensor:
        """Compute the entropy of each distribution: [batch]."""
        log_probs = self.logits.log_softmax(-1)
        return -(log_probs.exp() * log_probs).sum(-1)


class Beta:
    """An independent Beta on each axis of [0, 1], from two outputs per axis."""

    def __init__(self, outputs: Tensor) -> None:
        # Alpha and beta share a tensor, [batch, 2, axes], to halve the number of kernels.
        self.shape = 1 + nn.functional.softplus(outputs).reshape(outputs.shape[0], 2, -1)

    def sample(self) -> Tensor:
        """Draw an action from each distribution, as a ratio of Gamma samples."""
        gammas = torch._standard_gamma(self.shape)
        return (gammas[:, 0] / gammas.sum(1)).clamp(BETA_MARGIN, 1 - BETA_MARGIN)

    def log_prob(self, action: Tensor) -> Tensor:
        """Compute the log-density of each action: [batch]."""
        logs = torch.stack([action.log(), (-action).log1p()], dim=1)
        return (((self.shape - 1) * logs).sum(1) - self._log_normaliser()).sum(-1)

    def entropy(self) -> Tensor:
        """Compute the entropy of each distribution: [batch]."""
        expected_logs = self.shape.digamma() - self.shape.sum(1, keepdim=True).digamma()
        return (self._log_normaliser() - ((self.shape - 1) * expected_logs).sum(1)).sum(-1)

    def _log_normaliser(self) -> Tensor:
        return self.shape.lgamma().sum(1) - self.shape.sum(1).lgamma()


class Gaussian:
    """Independent normal distributions, from the means and then the log standard deviations."""

    def __init__(self, outputs: Tensor) -> None:
        self.mean, self.log_std = outputs.chunk(2, dim=1)

    def sample(self) -> Tensor:
        """Draw an action from each distribution."""
        return self.mean + self.log_std.exp() * torch.randn_like(self.mean)

    def log_prob(self, action: Tensor) -> Tensor:
        """Compute the log-density of each action, less a constant: [batch]."""
        return -(((action - self.mean) / self.log_std.exp()).square() / 2 + self.log_std).sum(-1)

    def entropy(self) -> Tensor:
        """Compute the entropy of each distribution, less a constant: [batch]."""
        return self.log_std.sum(-1)


DISTRIBUTIONS = {"categorical": Categorical, "beta": Beta, "gaussian": Gaussian}


def orthogonal(layer: nn.Conv2d | nn.Linear, gain: float = math.sqrt(2)) -> nn.Module:
    """Give a layer orthogonal weights and a zero bias, and return it."""
    nn.init.orthogonal_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


class Network(nn.Module):
    """A shared trunk under a policy head and a value head. The heads are always float32."""

    def __init__(self, env: VectorEnv, recipe: Recipe, channels_last: bool, bfloat16: bool) -> None:
        super().__init__()
        self.recipe, self.channels_last, self.bfloat16 = recipe, channels_last, bfloat16
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.convs, self.dense = nn.Sequential(), nn.Sequential()
        width, *extent = env.observation_shape
        for channels, kernel, stride in recipe.conv_layers:
            self.convs.extend([orthogonal(nn.Conv2d(width, channels, kernel, stride)), nn.ReLU()])
            width, extent = channels, [(size - kernel) // stride + 1 for size in extent]
        self.convs.to(memory_format=self.layout)
        width *= math.prod(extent)
        for size in recipe.hidden_sizes:
            norm = [nn.LayerNorm(size)] if recipe.layer_norm else []
            self.dense.extend([orthogonal(nn.Linear(width, size)), *norm, nn.ReLU()])
            width = size
        outputs = env.num_actions * (2 if recipe.distribution == "beta" else 1)
        self.policy = orthogonal(nn.Linear(width, outputs), gain=0.01)
        self.value = orthogonal(nn.Linear(width, 1), gain=1.0)

    def encode(self, obs: Tensor) -> Tensor:
        """Return observations as the rollout stores them, in the network's memory layout."""
        return obs.contiguous(memory_format=self.layout)

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Map stored observations to the policy's outputs, and to values [batch]."""
        x = obs.float()
        if obs.dtype == torch.uint8:
            x = (x - self.recipe.pixel_centre) * self.recipe.pixel_scale
        # CUDA graphs do not support autocast's cache of cast weights.
        with torch.autocast(x.device.type, torch.bfloat16, self.bfloat16, cache_enabled=False):
            x = self.convs(x)
            if self.channels_last:
                x = x.permute(0, 2, 3, 1)  # Flattening in memory order copies nothing.
            x = self.dense(x.flatten(1))
        x = x.float()
        return self.policy(x), self.value(x)[:, 0]


class Original(nn.Module):
    """Another system's model. As in ours, BatchNorm is frozen and an encoder runs once a frame."""

    def __init__(self, env: VectorEnv, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.model = recipe, ORIGINALS[recipe.preset](env.num_actions).eval()
        self.encoder = getattr(self.model, "main", None)

    def encode(self, obs: Tensor) -> Tensor:
        """Return observations as the rollout stores them: as latents, if there is an encoder."""
        return self.encoder(obs / 255) if self.encoder else obs

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Map stored observations to the policy's outputs, and to values [batch]."""
        return self.model(x if self.encoder else x / 255)


ORIGINALS = {
    "atari-lenet": lambda n: originals.Separate(originals.LeNet(n), originals.LeNet(1)),
    "racer-gaussian": lambda _: originals.Separate(
        originals.GaussianActor(), originals.GaussianCritic()
    ),
    "racer-latent": lambda _: originals.Latent(),
}
