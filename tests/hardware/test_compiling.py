import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from jaxppo import hardware
from jaxppo.hardware import compiling


@pytest.fixture(autouse=True)
def on_a_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def test_options_reach_an_outermost_call_and_no_nested_one(monkeypatch):
    monkeypatch.setattr(compiling, "cpu_options", lambda: {"no_such_option": 1})
    double = compiling.jit_anywhere(lambda x: 2 * x)
    assert jax.jit(lambda x: x + double(1.0))(1.0) == 3
    assert jax.vmap(double)(jnp.arange(2)).tolist() == [0, 2]
    with pytest.raises(jax.errors.JaxRuntimeError, match="no_such_option"):
        double(1.0)


def test_this_xla_accepts_every_option():
    """A run survives a renamed option, but is slower, so it should not go unnoticed here."""
    assert compiling.cpu_options() == compiling._FAST_TO_RUN
    assert compiling._accepted(compiling._FAST_TO_COMPILE) == compiling._FAST_TO_COMPILE


def test_an_option_that_xla_has_renamed_is_dropped_and_the_others_stay(monkeypatch):
    known = compiling.cpu_options()
    monkeypatch.setitem(compiling._FAST_TO_RUN, "xla_cpu_since_renamed", 1)
    monkeypatch.setitem(compiling._FAST_TO_COMPILE, "xla_since_renamed", 1)
    assert compiling.cpu_options() == known
    assert hardware.jit(lambda x: 2 * x)(1.0) == 2
    assert compiling.jit_anywhere(lambda x: 2 * x)(1.0) == 2
    assert compiling.jit_anywhere(lambda x: 2 * x, runs_once=True)(1.0) == 2


def test_xla_is_asked_about_an_option_only_once(monkeypatch):
    known = compiling.cpu_options()
    monkeypatch.delattr(jax, "jit")
    assert compiling.cpu_options() == known


def test_a_callers_own_options_are_passed_on_unchecked():
    with pytest.raises(jax.errors.JaxRuntimeError, match="misspelt"):
        hardware.jit(lambda x: x + 1, compiler_options={"misspelt": 1})(1.0)


def test_wrapping_a_function_does_not_start_jax():
    script = """
import jax
from jaxppo.hardware import compiling, devices
compiling.jit_anywhere(abs)
devices.configure("cpu", virtual_cpus=3, whole_process=True)
assert jax.device_count() == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)
