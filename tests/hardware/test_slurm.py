import os
import re
import subprocess
from pathlib import Path

import pytest

from jaxppo.errors import UsageError
from jaxppo.hardware.cluster import Cluster

MANUAL = Path(__file__).parents[2] / "docs" / "scaling.md"


@pytest.fixture
def task(monkeypatch):
    """Returns the cluster that the last of four tasks sees, given more of SLURM's variables."""
    for name in list(os.environ):
        if name.startswith("SLURM_") or name == "CUDA_VISIBLE_DEVICES":
            monkeypatch.delenv(name)

    def cluster(visible=None, **variables):
        usual = {"STEP_NODELIST": "n[1-2]", "JOB_ID": 4097, "NTASKS": 4, "PROCID": 3}
        for name, value in (usual | variables).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return Cluster.from_slurm(None)

    return cluster


@pytest.mark.parametrize(
    ("nodes", "host"),
    [("n1", "n1"), ("gpu[03-05,09],gpu12", "gpu03"), ("a7,b[1-2]", "a7"), ("r[1-2]n[4,6]", "r1n4")],
)
def test_the_coordinator_is_on_the_first_node(nodes, host, task):
    assert task(STEP_NODELIST=nodes) == Cluster(f"{host}:61441", processes=4, rank=3, gpus=None)


def test_a_job_on_one_node_stays_on_loopback(task):
    assert task(STEP_NODELIST="n1", STEP_NUM_NODES=1).coordinator == "127.0.0.1:61441"


def test_without_srun_the_missing_variable_is_named(task):
    with pytest.raises(UsageError, match="needs srun, and SLURM_STEP_NODELIST"):
        Cluster.from_slurm(None)


@pytest.mark.parametrize(
    ("visible", "variables", "gpus"),
    [
        ("0,1", {}, [1]),
        ("0,1,2,3", {"GPUS_ON_NODE": 4}, [2, 3]),
        ("4,5,6,7", {"LOCALID": 0}, [0, 1]),
        (None, {"GPUS_ON_NODE": 4}, [2, 3]),
        (None, {}, [1]),
        ("0", {}, None),
        ("0,1", {"GPUS_PER_TASK": 2}, None),
        ("0,1", {"GPUS_PER_TASK": "a100:2"}, None),
        ("2,3", {"GPUS_ON_NODE": 4}, None),
        ("0,1,2,3", {"GPUS_PER_TASK": 2, "GPUS_ON_NODE": 4}, [2, 3]),
        ("0,1,2,3", {"STEP_TASKS_PER_NODE": "2(x2)", "NODEID": 1}, [2, 3]),
        ("0,1,2,3", {"STEP_TASKS_PER_NODE": "3,1", "NODEID": 1, "LOCALID": 0}, None),
    ],
)
def test_tasks_on_one_node_share_out_its_gpus(visible, variables, gpus, task):
    assert task(visible, **{"STEP_NUM_NODES": 2, "LOCALID": 1} | variables).gpus == gpus


@pytest.mark.parametrize(("status", "asked"), [(143, "requeue 7\n"), (0, ""), (1, "")])
def test_the_manuals_job_requeues_itself_only_when_it_was_stopped(status, asked, tmp_path):
    (script,) = re.findall(r"```sh\n(#!/bin/sh\n#SBATCH.*?)```", MANUAL.read_text(), re.DOTALL)
    for name, body in {"srun": f"exit {status}", "scontrol": 'echo "$@"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": str(tmp_path), "SLURM_JOB_ID": "7"}
    done = subprocess.run(
        ["/bin/sh", "-c", script], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (status, asked)
