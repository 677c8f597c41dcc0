"""What one run keeps as it trains: its log, its evaluations and its checkpoints.

Every process has a record, and saves with the others. Only the first logs and evaluates.
"""

import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any

import jax

from jaxppo import loop, sharding
from jaxppo.envs.config import VALIDATION_SEED
from jaxppo.errors import RunError
from jaxppo.hardware import cluster
from jaxppo.loop import RunState
from jaxppo.runs import checkpoint, evaluation, metrics, rings, trackers, weights
from jaxppo.runs.directory import RunDirectory, log
from jaxppo.runs.policy import Policy
from jaxppo.runs.settings import Settings
from jaxppo.runs.signals import Signals
from jaxppo.types import Agent, Env, Metrics


class Record:
    state: RunState
    failure: RunError | None = None  # it has diverged, and keeps its last good checkpoint

    def __init__(
        self,
        settings: Settings,
        directory: RunDirectory,
        network: Any,
        signals: Signals,
        began: float,
    ) -> None:
        self.settings, self.directory = settings, directory
        self.network, self.signals = network, signals
        self.rings = rings.RingFiles(directory.checkpoints)
        self.checkpoint = directory.newest("step", self.rings.require_whole)
        info = self.checkpoint.info if self.checkpoint else {}
        self.step = self.saved_step = info.get("step", 0)
        self.began = began - info.get("seconds", 0.0)
        self.timed_steps = info.get("timed_steps", 0)
        self.timed_seconds = info.get("timed_seconds", 0.0)
        self.best_score, self.unscored, self.window = -math.inf, None, metrics.Window({})
        cluster.require_same(str(self.step), f"not every process sees the same {directory.path}")
        if cluster.is_first_process():
            directory.cut_back(self.step)
            self.best_score = self._best_score()
            # The log line of an evaluation that a signal cut short, unless it was made up since.
            if not any(line["step"] == self.step for line in metrics.read(directory.metrics)):
                self.unscored = info.get("unscored")

    def _best_score(self) -> float:
        try:
            best = self.directory.newest("best")
        except checkpoint.DamagedError as error:
            log.warning("%s; the next evaluation will be the best", error)
            return -math.inf
        return best.info["score"] if best else -math.inf

    def seconds(self) -> float:
        return time.monotonic() - self.began

    def totals(self) -> dict[str, Any]:
        rate = self.timed_steps / self.timed_seconds if self.timed_steps else None
        return {"steps": self.step, "steps_per_second": rate}

    def finished(self) -> bool:
        """By the first process, which alone knows the scores."""
        run = self.settings.run
        reached = self.step >= run.total_steps or self.best_score >= run.target_score
        reached |= self.failure is not None
        return cluster.is_first_process() and reached and self.unscored is None

    @contextlib.contextmanager
    def logging(self) -> Iterator[None]:
        with contextlib.ExitStack() as cleanup:
            if cluster.is_first_process():
                origin = time.time() - self.seconds()
                sinks = trackers.start(self.settings, self.directory, origin)
                self.log = metrics.Log(self.directory.metrics, self.step, sinks)
                cleanup.callback(self.log.close)
                self.window = metrics.Window(self.log.lines[-1] if self.log.lines else {})
            yield

    def start(self, agent: Agent, env: Env, shards: sharding.Shards, policy: Any) -> None:
        """Set `state`: to the checkpoint's, or to a fresh one with the weights of `policy`."""
        saved, self.on_device = self.checkpoint, env.on_device
        if saved is not None and self.step == 0:  # converted, and so weights alone
            policy = weights.from_checkpoint(saved, self.settings, self.network)
        key = jax.random.key(self.settings.run.seed)
        state = loop.begin(key, agent, env, shards, policy, reset=env.on_device or not self.step)
        if saved is not None and self.step:
            ring = rings.find(state)
            state = saved.restore(self._to_save(state))
            if ring is not None:
                state = rings.with_rows(state, self.rings.load(saved, ring.rows, shards))
            rate = self.settings.agent.rate_at(state.iteration / self.settings.iterations)
            own = "optimizer" not in self.settings.run.custom
            where = f"resuming from step {self.step:,} ({saved.path.name})"
            print(where + f" with learning rate {rate:.3g}" * own, flush=True)
        self.rings.cut_back()
        self.state, self.checkpoint = state, None

    def add(self, state: RunState, latest: Metrics, seconds: float | None) -> None:
        """An iteration, and how long it took unless that was mostly compilation."""
        settings, run = self.settings, self.settings.run
        try:
            loop.require_finite(latest)
        except RunError as error:
            self.failure = RunError(f"{error}, in {self.directory.path}")
            return
        self.state, self.step = state, latest["step"]
        if seconds is not None:
            self.timed_steps += settings.batch_size
            self.timed_seconds += seconds
        self.window.add(latest)
        before, last = self.step - settings.batch_size, state.iteration == settings.iterations
        interval = run.eval_interval
        evaluate = interval and (last or self.step // interval > before // interval)
        stride = -(-settings.iterations // run.log_points)
        if cluster.is_first_process() and (evaluate or last or state.iteration % stride == 0):
            line = {"step": self.step, "seconds": self.seconds()} | latest | self.window.take()
            if evaluate:
                self.unscored = line
            else:
                self.log.append(line)

    def validate(self) -> None:
        """If a line waits for its score: evaluate, keep the best weights, and log."""
        if self.unscored is None:
            return
        scored = {"eval_score": self._score()} if self.settings.run.eval_episodes else {}
        self.log.append(self.unscored | scored)
        self.unscored = None

    def _score(self) -> float:
        current = sharding.gather(self.state.agent.policy)
        # One process of several must not stop by itself.
        with self.signals.allowed() if jax.process_count() == 1 else contextlib.nullcontext():
            policy = Policy(self.settings, current, network=self.network)
            result = evaluation.evaluate(policy, self.settings.run.eval_episodes, VALIDATION_SEED)
        print(f"step {self.step:,}: validation {evaluation.describe(result)}", flush=True)
        if result["mean"] > self.best_score:
            self.best_score = result["mean"]
            info = {"step": self.step, "score": self.best_score}
            self.directory.save("best", {"agent": {"policy": current}}, info)
        return result["mean"]

    def save(self) -> None:
        if self.step == self.saved_step or self.failure:
            return
        info = {"step": self.step, "seconds": self.seconds(), "unscored": self.unscored}
        info |= {"timed_steps": self.timed_steps, "timed_seconds": self.timed_seconds}
        if cluster.is_first_process():
            self.log.sync()
        if ring := rings.find(self.state):
            info["rows"] = self.rings.append(ring)
        self.directory.save("step", self._to_save(self.state), info)
        if ring:
            self.rings.drop_old(ring)
        self.saved_step = self.step

    def _to_save(self, state: RunState) -> RunState:
        return rings.with_rows(state if self.on_device else state._replace(actors=None), None)
