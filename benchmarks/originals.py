"""The networks of the PyTorch systems that the presets stand for, under their files' names.

Each takes its own kind of float input, and an actor-critic gives (policy outputs, value).
"""

import torch
from torch import Tensor, nn


class Nature(nn.Module):
    """The Nature CNN, with a policy head and a value head."""

    def __init__(self, actions: int) -> None:
        super().__init__()
        self.conv = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten(), nn.Linear(3136, 512), nn.ReLU()),
        )
        self.policy, self.value = nn.Linear(512, actions), nn.Linear(512, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Map pictures [batch, 4, 84, 84] to logits, and to values [batch]."""
        x = self.conv(x)
        return self.policy(x), self.value(x)[:, 0]


class LeNet(nn.Module):
    """Three pooled convolutions and three dense layers, as the actor or the critic."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(4, 6, 5), nn.Conv2d(6, 16, 3)
        self.conv3, self.fc1 = nn.Conv2d(16, 32, 3), nn.Linear(2048, 120)
        self.fc2, self.fc3 = nn.Linear(120, 84), nn.Linear(84, outputs)

    def forward(self, x: Tensor) -> Tensor:
        """Map stacks of four pictures to [batch, outputs]."""
        for conv in (self.conv1, self.conv2, self.conv3):
            x = nn.functional.max_pool2d(conv(x), 2).relu()
        return self.fc3(self.fc2(self.fc1(x.flatten(1)).relu()).relu())


def _normed_nature() -> nn.Sequential:
    leaky = nn.LeakyReLU(0.2)
    return nn.Sequential(
        *(nn.Conv2d(4, 32, 8, 4), leaky, nn.BatchNorm2d(32)),
        *(nn.Conv2d(32, 64, 4, 2), leaky, nn.BatchNorm2d(64)),
        *(nn.Conv2d(64, 64, 3), leaky, nn.Flatten()),
    )


class GaussianActor(nn.Module):
    """A Nature CNN with BatchNorm, whose heads describe a Gaussian policy."""

    def __init__(self) -> None:
        super().__init__()
        self.conv, self.fc = (
            _normed_nature(),
            nn.Sequential(nn.Linear(3136, 512), nn.LeakyReLU(0.2)),
        )
        self.mu_head, self.log_std_head = nn.Linear(512, 3), nn.Linear(512, 3)

    def forward(self, x: Tensor) -> Tensor:
        """Map pictures [batch, 4, 84, 84] to three means and then three log standard deviations."""
        x = self.fc(self.conv(x))
        return torch.cat([self.mu_head(x).tanh(), self.log_std_head(x).clamp(-20, 2)], dim=1)


class GaussianCritic(nn.Module):
    """A Nature CNN with BatchNorm and one output."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = _normed_nature()
        self.fc = nn.Sequential(nn.Linear(3136, 512), nn.LeakyReLU(0.2), nn.Linear(512, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Map pictures [batch, 4, 84, 84] to values [batch, 1]."""
        return self.fc(self.conv(x))


class Separate(nn.Module):
    """An actor and a critic that share no layers."""

    def __init__(self, actor: nn.Module, critic: nn.Module) -> None:
        super().__init__()
        self.actor, self.critic = actor, critic

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the actor's outputs, and the critic's values [batch]."""
        return self.actor(x), self.critic(x)[:, 0]


class Encoder(nn.Module):
    """The encoder of the variational autoencoder of `racer-latent`."""

    def __init__(self, latent_size: int = 16) -> None:
        super().__init__()
        self.main = nn.Sequential()
        for inputs, outputs in ((3, 32), (32, 64), (64, 128), (128, 256)):
            self.main.extend([nn.Conv2d(inputs, outputs, 4, 2), nn.ReLU()])
        self.linear_mu = nn.Linear(1024, latent_size)
        self.linear_logsigma = nn.Linear(1024, latent_size)
        self.linear_classcode = nn.Linear(1024, 8)

    def forward(self, x: Tensor) -> Tensor:
        """Map pictures [batch, 3, 64, 64] to the means of their latents."""
        return self.linear_mu(self.main(x).flatten(1))


class Latent(nn.Module):
    """An actor and a critic that take the latents of their encoder, `main`."""

    def __init__(self) -> None:
        super().__init__()
        self.main = Encoder()
        self.actor, self.critic = (
            nn.Sequential(nn.Linear(16, 400), nn.ReLU(), nn.Linear(400, 300), nn.ReLU())
            for _ in range(2)
        )
        self.critic.append(nn.Linear(300, 1))
        self.alpha_head, self.beta_head = (nn.Sequential(nn.Linear(300, 3)) for _ in range(2))

    def forward(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """Map latents [batch, 16] to alpha and beta before softplus, and to values [batch]."""
        x = self.actor(latent)
        return torch.cat([self.alpha_head(x), self.beta_head(x)], dim=1), self.critic(latent)[:, 0]


class Deep(nn.Module):
    """TD3's actor, before its tanh; or given actions, a critic."""

    def __init__(self, actions: int, outputs: int) -> None:
        super().__init__()
        self.encoder, inputs = nn.Sequential(), 4
        for channels, stride in ((16, 2), (32, 2), (64, 2), (128, 4), (256, 2)):
            conv, inputs = nn.Conv2d(inputs, channels, 5, stride, 2), channels
            self.encoder.extend([conv, nn.ReLU(), nn.BatchNorm2d(channels)])
        self.encoder.extend([nn.Conv2d(256, 512, 5, 2, 2), nn.Flatten()])
        self.linear = nn.Sequential(nn.Linear(512 + actions, 30), nn.ReLU(), nn.Linear(30, outputs))

    def forward(self, x: Tensor, *action: Tensor) -> Tensor:
        """Map pictures, and for a critic their actions, to [batch, outputs]."""
        return self.linear(torch.cat([self.encoder(x), *action], dim=1))
