"""Named settings. `PRESETS` has them as data, and `load` resolves one as the command would."""

from jaxppo.presets.catalogue import PRESETS
from jaxppo.presets.resolving import load

__all__ = ["PRESETS", "load"]
