import contextlib
import shutil
import signal

import psutil
import pytest

from tests.commands import call, start
from tests.faults.sample_envs import JOURNAL, Journal, Unreliable
from tests.faults.support import flags, note_descendants, survivors


@pytest.fixture(scope="session")
def finished_scored_run(tmp_path_factory):
    """Steps 96 and 128 of `Unreliable`, best weights from 128, a score and a video.

    Read it, and change only `scored_run`.
    """
    path = tmp_path_factory.mktemp("runs") / "scored"
    settings = {"total_steps": 128, "eval_steps": 128, "eval_episodes": 1, "checkpoint_seconds": 0}
    call(*flags(Unreliable, path, backend="subprocess", **settings))
    return path


@pytest.fixture
def scored_run(finished_scored_run, tmp_path):
    return shutil.copytree(finished_scored_run, tmp_path / "run")


@pytest.fixture
def journal(tmp_path, monkeypatch):
    """What the sample environments note. Any process in it is killed when the test ends."""
    journal = Journal(tmp_path / "journal")
    monkeypatch.setenv(JOURNAL, str(journal.path))
    yield journal
    for process in survivors(journal):
        with contextlib.suppress(psutil.Error):
            process.kill()


@pytest.fixture
def start_trainer(journal):
    """`start`, for a trainer that does not outlive the test."""
    trainers = []

    def start_trainer(*args):
        # Under nohup, or in a shell's background, the trainer would inherit these as ignored.
        ignored = [
            x for x in (signal.SIGHUP, signal.SIGINT) if signal.getsignal(x) is signal.SIG_IGN
        ]
        for number in ignored:
            signal.signal(number, signal.SIG_DFL)
        trainers.append(start(*args))
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
        return trainers[-1]

    yield start_trainer
    for trainer in trainers:
        with trainer:
            if trainer.poll() is None:
                note_descendants(journal, trainer)
                trainer.kill()
