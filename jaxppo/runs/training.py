"""Runs with directories: the loop, stopped and saved when their records or a signal call for it."""

import contextlib
import shlex
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax

from jaxppo import envs, loop
from jaxppo.errors import WorkerError
from jaxppo.hardware import cluster
from jaxppo.runs import files, learner, report
from jaxppo.runs.directory import RunDirectory
from jaxppo.runs.learner import Custom
from jaxppo.runs.progress import Progress
from jaxppo.runs.record import Record
from jaxppo.runs.settings import Settings
from jaxppo.runs.signals import Interrupted, Signals
from jaxppo.runs.weights import Origin
from jaxppo.sharding import Shards

Job = tuple[Settings, RunDirectory]


@dataclass(frozen=True)
class Trainer:
    run_dir: Path  # that holds all the seeds
    custom: Custom
    origin: Origin
    shards: Shards
    signals: Signals

    def train(self, jobs: Sequence[Job], began: float) -> None:
        """Start or continue runs that differ only in their seeds, all at once.

        `began` is when their clocks start, by `time.monotonic`.
        """
        records = []
        for settings, directory in jobs:
            record = Record(settings, directory, self.custom.network, self.signals, began)
            if cluster.largest(record.finished() and directory.summary.exists())[0]:
                print(f"the run in {directory.path} is finished, at step {record.step:,}")
                continue
            records.append(record)
            if cluster.is_first_process():
                print(f"writing to {directory.path}", flush=True)
                files.write_atomically(directory.config, settings.to_json().encode())
                directory.summary.unlink(missing_ok=True)
        if unfinished := [x for x in records if not cluster.largest(x.finished())[0]]:
            self._learn(unfinished)
        for x in (x for x in records if cluster.is_first_process() and not x.failure):
            with self.signals.allowed():
                report.finish(x.settings, x.directory, x.totals(), x.seconds, x.network)
        for failure in filter(None, (record.failure for record in records)):
            raise failure

    def _learn(self, records: list[Record]) -> None:
        settings = records[0].settings
        with contextlib.ExitStack() as cleanup:
            env = envs.build(settings.env, jax.process_count())
            cleanup.callback(env.close)
            total = settings.iterations * settings.batch_size
            progress = cleanup.enter_context(Progress(total, settings.env.return_label))
            agent = learner.make_agent(
                settings, self.custom, self.origin.encoder, self.shards.axis_name
            )
            for record in records:
                record.start(agent, env, self.shards, self.origin.policy)
                cleanup.enter_context(record.logging())
            starts, steps = [record.state for record in records], settings.run.total_steps
            results = loop.iterate_together(starts, agent, env, steps, self.shards)
            try:
                self._iterate(records, results, progress)
            except (Interrupted, WorkerError) as error:
                # A worker's fault is known to one process only, and saving takes them all.
                if isinstance(error, Interrupted) or jax.process_count() == 1:
                    for record in records:
                        record.save()
                    flags = f"--run-dir {shlex.quote(str(self.run_dir))} --resume"
                    error.add_note(f"saved step {records[0].step:,}: continue with {flags}")
                raise

    def _iterate(self, records: list[Record], results: Iterator[Any], progress: Progress) -> None:
        run = records[0].settings.run
        active, saved_at, first = records, time.monotonic(), True
        while True:
            for record in active:
                record.validate()
            # All processes act on what any of them has seen.
            overdue = time.monotonic() - saved_at >= run.checkpoint_seconds
            finished = (record.finished() for record in active)
            signal, due, *over = cluster.largest(self.signals.pending or 0, overdue, *finished)
            for record, is_over in zip(active, over, strict=True):
                if due or is_over:
                    record.save()
            saved_at = time.monotonic() if due else saved_at
            if not (active := [x for x, is_over in zip(active, over, strict=True) if not is_over]):
                return
            if signal:
                raise Interrupted(signal)

            before = time.monotonic()
            latest = next(results)
            seconds, first = None if first else time.monotonic() - before, False
            for record, (state, metrics) in zip(records, latest, strict=True):
                if record in active:
                    record.add(state, metrics, seconds)
            _show(progress, active)


def _show(progress: Progress, records: list[Record]) -> None:
    returns = [x.window.means["episode_return"] for x in records]
    mean = None if None in returns else statistics.fmean(returns)  # type: ignore[arg-type]
    slowest = min(records, key=lambda record: record.step)
    progress.show(slowest.step, slowest.totals()["steps_per_second"], mean)
