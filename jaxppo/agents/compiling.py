"""How the functions of any agent are compiled."""

from collections.abc import Callable
from typing import Any

from jaxppo.hardware.compiling import jit_anywhere

Function = Callable[..., Any]


def compiled(
    agent: Any, large_state: bool = False
) -> tuple[Function, Function, Function, Function]:
    """The first four fields of an `Agent`, from the methods of the same names."""
    init = jit_anywhere(agent.init, runs_once=not large_state)
    return init, jit_anywhere(agent.act), jit_anywhere(agent.mode), jit_anywhere(agent.update)
