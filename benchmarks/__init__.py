"""Timing scripts, and the PyTorch baselines that jaxppo is measured against."""
