"""Where the coordinator listens, and how processes leave a cluster."""

import socket
import subprocess
import sys
from unittest import mock

import jax
import pytest

from jaxppo.errors import UsageError
from jaxppo.hardware.cluster import Cluster, joined

HOSTS = {
    "node1": ["127.0.1.1"],
    "node1.example": ["127.0.0.1", "::1"],
    "node1-fast": ["192.0.2.1"],
    "alias": ["127.0.1.1"],
    "ip6-localhost": ["::1"],
    "localhost": ["127.0.0.1"],
}


@pytest.fixture
def bind_address(monkeypatch):
    """Returns where process 0 would listen on a machine named node1. No socket is opened."""

    def look_up(host, port):
        if host not in HOSTS:
            raise socket.gaierror("unknown name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (ip, 0)) for ip in HOSTS[host]]

    initialize = mock.Mock()
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(socket, "gethostname", lambda: "node1")
    monkeypatch.setattr(jax.distributed, "initialize", initialize)

    def join(host):
        with joined(Cluster(f"{host}:7777", processes=2, rank=0)):
            return initialize.call_args.kwargs["coordinator_bind_address"]

    return join


@pytest.mark.parametrize("host", ["node1", "node1.example", "alias"])
def test_a_name_that_is_loopback_only_here_stays_reachable(host, bind_address, caplog):
    assert bind_address(host) == "[::]:7777"
    assert "every interface" in caplog.text


@pytest.mark.parametrize(
    "host",
    ["127.0.0.1", "127.0.1.1", "[::1]", "localhost", "ip6-localhost", "192.0.2.1", "node1-fast"],
)
def test_any_other_address_is_bound_as_given(host, bind_address):
    assert bind_address(host) == f"{host}:7777"


def test_an_unknown_name_is_refused(bind_address):
    with pytest.raises(UsageError, match="cannot look up the coordinator 'nowhere'"):
        bind_address("nowhere")


LEAVING = """
import atexit, sys, time
from jaxppo.errors import UsageError, exit_status
from jaxppo.hardware import cluster

address, rank, ending = sys.argv[1:]
atexit.register(print, "exit handlers ran")
try:
    with cluster.joined(cluster.Cluster(address, processes=2, rank=int(rank))):
        if ending == "waits":
            time.sleep(600)
        if ending == "saves":
            time.sleep(cluster.FAILURE_SECONDS + 1)
        raise UsageError("refused") if ending == "fails" else KeyboardInterrupt
except (UsageError, KeyboardInterrupt) as error:
    sys.exit(exit_status(error))
"""


@pytest.fixture
def start_pair():
    started = []

    def start(*endings):
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        for rank, ending in enumerate(endings):
            command = [sys.executable, "-c", LEAVING, address, str(rank), ending]
            started.append(subprocess.Popen(command, text=True, **pipes))
        return started

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_processes_that_stop_together_exit_in_the_ordinary_way(start_pair):
    for process in start_pair("saves", "stops"):
        output, errors = process.communicate(timeout=120)
        assert (process.returncode, output) == (130, "exit handlers ran\n"), errors
        assert "killed" not in errors


def test_a_process_that_fails_alone_does_not_wait_for_the_other(start_pair):
    _, failing = start_pair("waits", "fails")
    _, errors = failing.communicate(timeout=120)
    assert failing.returncode == 2, errors
    assert "killed" not in errors
