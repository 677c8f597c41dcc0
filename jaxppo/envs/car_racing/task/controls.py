"""From an agent's action to CarRacing's steering, gas and brake."""

from dataclasses import dataclass

import numpy as np

from jaxppo.fields import Needs, setting
from jaxppo.types import NumPyOrJax

# The bounds of (steering, gas, brake).
LOW, HIGH = np.array([[-1, 0, 0], [1, 1, 1]], np.float32)

_PEDAL = Needs(lambda run: run.action_map == "pedal", "without --action-map pedal")


@dataclass(frozen=True, kw_only=True)
class ControlsConfig:
    """What the axes of an action mean."""

    action_map: str = setting(
        "pedal",
        "pedal is steering and one pedal for gas and brake; box scales three axes to the game's "
        "bounds; the others are for converted models",
        choices=("pedal", "box", "unscaled", "doubled-steering"),
        affects_weights=True,
    )
    steering_range: float = setting(
        0.5, "the steering of the largest action", low=0, high=1, affects_weights=True, needs=_PEDAL
    )
    brake_range: float = setting(
        0.7, "the braking of the lowest pedal", low=0, high=1, affects_weights=True, needs=_PEDAL
    )
    gas_bias: float = setting(
        0.3, "the gas of a pedal at 0", low=0, high=4, affects_weights=True, needs=_PEDAL
    )

    @property
    def action_size(self) -> int:
        """How many axes an action has."""
        return 2 if self.action_map == "pedal" else 3


def to_controls(config: ControlsConfig, action: NumPyOrJax) -> NumPyOrJax:
    """Map actions [..., action_size] in [-1, 1] to (steering, gas, brake), [..., 3]."""
    xp = action.__array_namespace__()
    action = xp.clip(action, -1, 1)
    if config.action_map == "unscaled":
        return action
    if config.action_map == "box":
        return LOW + (action + 1) / 2 * (HIGH - LOW)
    if config.action_map == "doubled-steering":
        return xp.maximum(action, LOW) * (1 - LOW) + LOW
    pedal = action[..., 1] * (1 + config.gas_bias) + config.gas_bias
    gas, brake = xp.clip(pedal, 0, 1), xp.clip(-pedal, 0, 1) * config.brake_range
    return xp.stack([action[..., 0] * config.steering_range, gas, brake], axis=-1)
