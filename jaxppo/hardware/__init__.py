"""The machine that a run uses: its devices, its memory, its compiler and its other processes."""

from jaxppo.hardware.compiling import jit

__all__ = ["jit"]
