import os
import subprocess
import sys

SCRIPT = """
import os, sys, jax
from jaxppo import compile_cache
compile_cache.enable()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.monitoring.register_event_listener(lambda name, **_: print(name, flush=True))
jax.jit(lambda x: x * 3)(1.0)
if sys.argv[1] == "killed":
    os.kill(os.getpid(), 9)
"""


def test_a_second_run_hits_the_cache_and_a_kill_cannot_poison_it(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_COMPILATION")}
    environment["XDG_CACHE_HOME"] = str(tmp_path)

    def hits(end):
        command = [sys.executable, "-W", "error::UserWarning", "-c", SCRIPT, end]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == (-9 if end == "killed" else 0), done.stderr
        return "cache_hits" in done.stdout

    assert not hits("killed")
    (entry,) = tmp_path.glob("jaxppo/*/*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    assert [hits("whole"), hits("whole")] == [False, True]
