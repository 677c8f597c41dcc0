import os
import shutil

import jax
import pytest
from hypothesis import settings

from jaxppo import train
from tests.commands import TINY

# Compiling is most of the tests' time, and their programs are too small to gain from optimising.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
jax.config.update("jax_num_cpu_devices", 4)
# A GPU would otherwise round float32 operands to 10 bits, beyond the tests' tolerances.
jax.config.update("jax_default_matmul_precision", "highest")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def compile_once(tmp_path_factory):
    """Many tests run the same tiny program, some of them in other processes."""
    base = tmp_path_factory.getbasetemp()
    folder = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAX_COMPILATION_CACHE_DIR", folder)
        patch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
        patch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        patch.delenv("DISPLAY", raising=False)
        patch.delenv("SLURM_STEP_NODELIST", raising=False)
        yield


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """Ten iterations of 32 steps, with a checkpoint after each. Read it, and change only `run`."""
    path = tmp_path_factory.mktemp("runs") / "tiny"
    train.main([*TINY, "--total-steps", "320", "--checkpoint-seconds", "0", "--run-dir", str(path)])
    return path


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")
