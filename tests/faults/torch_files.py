"""Files of PyTorch weights, with the names and shapes that the ported systems saved."""

import pytest

LENET = ["--env", "Breakout-v5", "--preset", "atari-lenet"]


def save(path, shapes):
    torch = pytest.importorskip("torch")
    generator, tensors = torch.Generator().manual_seed(0), {}
    for layer, shape in shapes.items():
        tensors[f"{layer}.weight"] = 0.05 * torch.randn(shape, generator=generator)
        tensors[f"{layer}.bias"] = 0.05 * torch.randn(shape[0], generator=generator)
    torch.save(tensors, path)
    return tensors


def save_lenet(path, outputs, frames=4):
    convs = {"conv1": (6, frames, 5, 5), "conv2": (16, 6, 3, 3), "conv3": (32, 16, 3, 3)}
    return save(path, convs | {"fc1": (120, 2048), "fc2": (84, 120), "fc3": (outputs, 84)})


def lenet_files(folder, frames=4):
    """The paths of an actor and a critic for Breakout."""
    save_lenet(folder / "actor.pt", 4, frames)
    save_lenet(folder / "critic.pt", 1, frames)
    return [folder / "actor.pt", folder / "critic.pt"]


def save_encoder(path):
    widths = [3, 32, 64, 128, 256]
    convs = {f"main.{2 * i}": (widths[i + 1], widths[i], 4, 4) for i in range(4)}
    save(path, convs | {"linear_mu": (16, 1024)})
