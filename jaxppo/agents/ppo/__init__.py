"""Proximal policy optimisation. Read `agent`, then `loss`, then `network`."""
