"""Collecting experience: one decision, a driver for each place that an environment can live, and
the assembly of their rows into a `Rollout`."""

from jaxppo.rollout.assembly import assemble
from jaxppo.rollout.decision import Actors, push_frame
from jaxppo.rollout.device import device_driver
from jaxppo.rollout.host import host_driver

__all__ = ["Actors", "assemble", "device_driver", "host_driver", "push_frame"]
