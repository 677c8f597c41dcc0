"""What SLURM's `srun` tells a task about its job, through environment variables.

JAX can read these itself, but then listens on every interface and gives each task one GPU.
"""

import math
import os
import re

from jaxppo.errors import UsageError

# The job's number picks a port above those that Linux hands out, so that jobs rarely collide.
_FIRST_PORT = 61440
_PORTS = 4096


def task_count() -> int:
    """Return how many tasks `srun` has started, on all nodes together."""
    return int(_required("SLURM_NTASKS"))


def task_rank() -> int:
    """Return this task's number among all of them, from 0."""
    return int(_required("SLURM_PROCID"))


def coordinator() -> str:
    """Return a HOST:PORT on the first node, on which all tasks agree without talking."""
    # The first host of a list such as gpu[03-05,09],gpu12.
    host = re.sub(r"\[(\d+)[^]]*]", r"\1", _required("SLURM_STEP_NODELIST")).partition(",")[0]
    if _number("SLURM_STEP_NUM_NODES") == 1:
        host = "127.0.0.1"  # no other machine needs to reach it
    return f"{host}:{_FIRST_PORT + int(_required('SLURM_JOB_ID')) % _PORTS}"


def own_gpus() -> list[int] | None:
    """Return this task's share of the GPUs that it sees, or None if it may use them all."""
    tasks = _tasks_on_node()
    if tasks == 1:
        return None
    local_rank = _number("SLURM_LOCALID") or 0
    on_node = _number("SLURM_GPUS_ON_NODE")
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = on_node if listed is None else len(listed.split(","))
    if visible is None:  # SLURM does not manage the GPUs, so assume one for each task
        return [local_rank]

    # With --gpus-per-task or --gpu-bind, SLURM has hidden the other tasks' GPUs already.
    sees_only_its_own = visible == _gpus_per_task() or (on_node is not None and visible < on_node)
    if visible <= 1 or sees_only_its_own:
        return None
    share = max(visible // tasks, 1)
    first = local_rank * share % visible
    return list(range(first, first + share))


def _tasks_on_node() -> int:
    counts: list[int] = []
    # "2(x3),1" is three nodes with two tasks each, and then a node with one.
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed):
        counts += [int(tasks)] * int(nodes or 1)
    node = _number("SLURM_NODEID")
    if node is not None and node < len(counts):
        return counts[node]
    return math.ceil(task_count() / (_number("SLURM_STEP_NUM_NODES") or task_count()))


def _gpus_per_task() -> int | None:
    """The variable holds a count, which may follow a type of GPU, as in "a100:2"."""
    count = os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    return int(count) if count.isdigit() else None


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdigit() else None


def _required(name: str) -> str:
    if name not in os.environ:
        raise UsageError(f"--distributed needs srun, and {name} is not set")
    return os.environ[name]
