"""How the simulator starts JAX, and which devices it needs."""

import jax
import numpy as np

from jaxppo.envs.car_racing.numpy_batch import seeded_outline


def test_a_seed_gives_the_same_track_without_a_cpu_backend(monkeypatch):
    def refuse_cpu(list_devices):
        def devices(*args, **kwargs):
            if "cpu" in (*args, *kwargs.values()):
                raise RuntimeError("Unknown backend cpu. Available backends are ['cuda']")
            return list_devices(*args, **kwargs)

        return devices

    expected = seeded_outline(np.random.default_rng(0))
    monkeypatch.setattr(jax, "devices", refuse_cpu(jax.devices))
    monkeypatch.setattr(jax, "local_devices", refuse_cpu(jax.local_devices))
    line = seeded_outline(np.random.default_rng(0))
    assert (line.length, line.x.dtype) == (expected.length, np.float64)
    np.testing.assert_allclose([line.x, line.y], [expected.x, expected.y], atol=1e-6)
