"""Environments for workers, which would load JAX if they had to import a file of tests."""

from tests import probes


class Uneven(probes.ProbeEnv):
    def __init__(self):
        super().__init__(probes.TARGET)

    def reset(self, seed):
        self.probe = probes.Probe(lambda t, a: (1.0, t == (99 if seed % 2 else 0), False))
        return super().reset(seed)


class Screenless(Uneven):
    render_mode = "rgb_array"

    def render(self):
        raise RuntimeError("no OpenGL here")
