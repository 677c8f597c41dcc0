import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import pytest

import jaxppo
from jaxppo.errors import UsageError
from jaxppo.hardware import devices
from tests.commands import FIXTURES

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"

# A second CPU client, which JAX prefers as it would a GPU.
WITH_AN_ACCELERATOR = """
from concurrent.futures import ThreadPoolExecutor
import jax, jax.extend.backend, jaxlib.xla_client
from jaxppo.hardware import devices

started = []

def start_accelerator():
    started.append(jaxlib.xla_client.make_cpu_client())
    return started[0]

def computes_on_accelerator():
    return jax.extend.backend.get_default_device().client in started

jax.extend.backend.register_backend_factory("accelerator", start_accelerator, priority=1000)
"""


def run_with_an_accelerator(script):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    command = [sys.executable, "-c", WITH_AN_ACCELERATOR + script]
    subprocess.run(command, env=environment, check=True)


@pytest.fixture
def no_memory_variables(monkeypatch):
    for name in devices._GPU_MEMORY_VARIABLES:
        monkeypatch.setenv(name, "")  # so that it is restored even if it was not set
        monkeypatch.delenv(name)


@pytest.mark.parametrize("before", ["", "jax.devices()"], ids=["fresh", "started"])
def test_a_python_caller_borrows_the_cpu_in_every_thread_and_keeps_its_accelerator(before):
    run_with_an_accelerator(f"""
{before}
devices.configure("cpu")
with devices.using("cpu", 1) as chosen, ThreadPoolExecutor(1) as helper:
    assert chosen == jax.devices("cpu")[:1]
    assert not computes_on_accelerator()
    assert not helper.submit(computes_on_accelerator).result()
assert computes_on_accelerator()
""")


def test_a_command_on_the_cpu_never_starts_the_accelerator():
    run_with_an_accelerator("""
devices.configure("cpu", whole_process=True)
with devices.using("cpu", 1):
    assert not started
""")


def test_a_callers_default_device_reaches_helper_threads_and_is_restored_after_an_error():
    def where():
        return (jnp.zeros(()) + 1).device

    usual, picked = where(), jax.devices("cpu")[2]
    with jax.default_device(picked), ThreadPoolExecutor(1) as helper:
        with pytest.raises(KeyError), devices.using("auto", 1) as chosen:
            assert chosen == [picked]
            assert where() == helper.submit(where).result() == picked
            raise KeyError
        assert (where(), helper.submit(where).result()) == (picked, usual)
    assert where() == usual


def test_too_few_devices_are_refused():
    with pytest.raises(UsageError, match="5, but JAX has 4; a CPU"), devices.using("cpu", 5):
        pass


def test_descriptions_follow_the_default_device_and_not_the_default_backend(monkeypatch):
    card = SimpleNamespace(platform="gpu", device_kind="A100", compute_capability="8.0")
    with monkeypatch.context() as patch:
        patch.setattr(devices, "get_default_device", lambda: card)
        assert not devices.on_cpu()
        assert devices.device_name() == "gpu (A100)"
        assert devices.resolve_precision("auto") == "bfloat16"
        card.compute_capability = "7.5"
        assert devices.resolve_precision("auto") == "float32"
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.default_device(jax.devices("cpu")[0]):
        assert devices.on_cpu()


@pytest.mark.parametrize("name", devices._GPU_MEMORY_VARIABLES)
def test_sharing_the_gpu_yields_to_the_users_own_setting(name, no_memory_variables, monkeypatch):
    monkeypatch.setenv(name, "1")
    devices.share_gpu()
    assert os.environ.get(PREALLOCATE) != "false"


def test_a_loaded_policy_does_not_preallocate_the_card(no_memory_variables):
    jaxppo.load_policy(FIXTURES / "format-1" / "racer")
    assert os.environ[PREALLOCATE] == "false"
