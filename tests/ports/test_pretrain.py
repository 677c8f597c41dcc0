import cv2
import jax
import numpy as np
import pytest

import jaxppo
from jaxppo import presets, pretrain
from jaxppo.ports.lusr import frames
from jaxppo.ports.lusr.config import PretrainingConfig
from jaxppo.ports.lusr.vae import Vae
from jaxppo.ports.networks import PortedArchitecture
from tests.commands import call, refusal

LATENT = {"env": "CarRacing-v3", "preset": "racer-latent", "precision": "float32"}


def folders(path, **arrays):
    for name, obs in arrays.items():
        (path / name).mkdir(parents=True)
        np.savez(path / name / "0.npz", obs=obs)
    return path


def test_a_users_frames_give_an_encoder_and_a_picture_that_learnt_their_colours(tmp_path, capsys):
    dark, light = (np.full((3, 64, 64, 3), level, np.uint8) for level in (30, 220))
    data = folders(tmp_path / "frames", dark=dark, **{"light $x$": light})
    (data / "dark" / "._0.npz").write_text("what macOS leaves in an archive")
    flags = ["--data", data, "--out", tmp_path / "out", "--latent-size", 4, "--colour-jitter", 0]
    call(*flags, "--updates", 40, "--images-per-domain", 2, command=pretrain)
    last = [x for x in capsys.readouterr().out.splitlines() if x.startswith("step 40 of 40")][-1]
    assert float(last.split("grey levels")[1].split()[0]) < 55  # one grey for both would miss by 95
    assert cv2.imread(str(tmp_path / "out" / "reconstructions.png")).std() > 0

    fits, other = (presets.load(**LATENT, latent_size=size) for size in (4, 16))
    encoder = jaxppo.load_encoder(tmp_path / "out", fits.spec, fits.agent)
    assert encoder["latent"]["kernel"].shape == (1024, 4)
    with pytest.raises(ValueError, match=r"latent/bias is float32 \(4,\), not float32 \(16,\)"):
        jaxppo.load_encoder(tmp_path / "out", other.spec, other.agent)
    assert "holds an encoder" in refusal(capsys, *flags, command=pretrain)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({}, "two or more domains"),
        ({"b": np.zeros((2, 96, 96, 3), np.uint8)}, "not uint8 (2, 96, 96, 3)"),
        ({"b": np.array([print])}, "not an .npz file with an array named obs"),
    ],
)
def test_unfit_frames_are_refused(second, message, tmp_path, capsys):
    data = folders(tmp_path / "frames", a=np.zeros((2, 64, 64, 3), np.uint8), **second)
    assert message in refusal(capsys, "--data", data, "--out", tmp_path / "out", command=pretrain)
    assert not (tmp_path / "out").exists()


def test_the_simulator_draws_varied_frames_of_a_domain(monkeypatch):
    monkeypatch.setattr(frames, "DOMAINS", ["seen-2"])
    monkeypatch.setattr(frames, "TRACKS", 4)
    drawn = frames.from_simulator(jax.random.key(0), presets.load(**LATENT).env, 60)["seen-2"]
    assert len(np.unique(drawn, axis=0)) == 60
    assert np.median(drawn[:, 0]) == pytest.approx(0.95 * 255, abs=3)


def test_the_loss_by_hand():
    settings, config = presets.load(**LATENT), PretrainingConfig(kl_coef=10.0, colour_jitter=0.0)
    vae = Vae.of(config, PortedArchitecture(settings.spec, settings.agent))
    pictures = np.zeros((2, 2, 3, 64, 64), "u1")
    shapes = jax.eval_shape(vae.init, jax.random.key(0), pictures[0])
    # With no weights, every picture is mid-grey and every content is 3, all but exactly.
    params = jax.tree.map(lambda x: np.zeros(x.shape, "f4"), shapes)
    params["encoder"]["params"]["latent"]["bias"] += 3
    params["encoder"]["params"]["log_variance"]["bias"] -= 40
    loss, _ = jax.jit(vae.loss)(params, jax.random.key(0), pictures)
    kl = 16 * (9 - 1 + 40) / 2
    assert loss == pytest.approx(2 * (0.25 + 10 * kl / 12288), rel=1e-4)
