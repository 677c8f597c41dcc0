"""Timing scripts, and the PyTorch baselines that jaxppo is measured against."""

import os

# Several processes may share a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
