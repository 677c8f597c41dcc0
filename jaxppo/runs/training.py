"""A run with a directory: the loop, with its log, checkpoints and evaluations."""

import contextlib
import math
import time
from typing import Any

import jax
import numpy as np

from jaxppo import envs, loop
from jaxppo.agents import ppo
from jaxppo.errors import UsageError, WorkerError
from jaxppo.loop import RunState
from jaxppo.runs import checkpoint, evaluation, files, metrics, report
from jaxppo.runs.checkpoint import Checkpoint
from jaxppo.runs.directory import RunDirectory, log
from jaxppo.runs.policy import Policy, weights_from
from jaxppo.runs.progress import Progress
from jaxppo.runs.settings import Settings
from jaxppo.runs.signals import Interrupted, Signals
from jaxppo.types import Agent, Env, Metrics


def train(
    settings: Settings, directory: RunDirectory, resume: bool, began: float, headline: str
) -> None:
    """Start or continue the run. `began` is when the process did, by `time.monotonic`."""
    fresh = not directory.saved("step")
    weights = _initial_weights(settings) if fresh and settings.run.init_from else None
    with directory.claim(resume), Signals() as signals:
        print(headline, flush=True)
        run = _Run(settings, directory, signals, began)
        if run.finished() and directory.summary.exists():
            print(f"the run in {directory.path} is finished, at step {run.step:,}")
            return
        files.write_atomically(directory.config, settings.to_json().encode())
        if not run.finished():
            directory.summary.unlink(missing_ok=True)
            run.learn(weights)
        with signals.allowed():
            report.finish(settings, directory, run.totals(), run.seconds)


def _initial_weights(settings: Settings) -> ppo.Policy:
    saved = RunDirectory(settings.run.init_from).newest("step")
    if saved is None:
        raise UsageError(f"--init-from {settings.run.init_from}: there is no checkpoint there")
    return weights_from(saved, settings)


class _Run:
    def __init__(
        self, settings: Settings, directory: RunDirectory, signals: Signals, began: float
    ) -> None:
        self.settings, self.directory, self.signals = settings, directory, signals
        self.checkpoint = directory.newest("step")
        info = self.checkpoint.info if self.checkpoint else {}
        self.step = self.saved_step = info.get("step", 0)
        self.began = began - info.get("seconds", 0.0)
        self.timed_steps = info.get("timed_steps", 0)
        self.timed_seconds = info.get("timed_seconds", 0.0)
        directory.cut_back(self.step)
        self.best_score = self._best_score()
        # The log line of an evaluation that a signal cut short, unless it has been made up since.
        logged = any(line["step"] == self.step for line in metrics.read(directory.metrics))
        self.unscored: Any = None if logged else info.get("unscored")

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
        run = self.settings.run
        reached = self.step >= run.total_steps or self.best_score >= run.target_score
        return reached and self.unscored is None

    def learn(self, weights: ppo.Policy | None) -> None:
        settings = self.settings
        with contextlib.ExitStack() as cleanup:
            env = envs.build(settings.env)
            cleanup.callback(env.close)
            self.log = metrics.Log(self.directory.metrics, self.step, time.time() - self.seconds())
            cleanup.callback(self.log.close)
            self.window = metrics.Window(self.log.lines[-1] if self.log.lines else {})
            total = settings.iterations * settings.batch_size
            self.progress = cleanup.enter_context(Progress(total, settings.env.return_label))
            agent = ppo.make(env.spec, settings.ppo)
            self.on_device, self.state = env.on_device, self._first_state(agent, env, weights)
            try:
                self._iterate(agent, env)
            except (Interrupted, WorkerError) as error:
                self._save()
                error.add_note(
                    f"saved step {self.step:,} in {self.directory.path}: continue with --resume"
                )
                raise
            self._save()

    def _first_state(self, agent: Agent, env: Env, weights: ppo.Policy | None) -> RunState:
        key = jax.random.key(self.settings.run.seed)
        if self.checkpoint is not None:
            return self._restore(self.checkpoint, key, agent, env)
        state = loop.begin(key, agent, env)
        if weights is None:
            return state
        # The first update measures the background, which on the same game must stay as it was.
        same_game = (
            RunDirectory(self.settings.run.init_from).settings().env.env == self.settings.env.env
        )
        return state._replace(
            agent=state.agent._replace(policy=weights, updates=np.int32(same_game))
        )

    def _restore(self, saved: Checkpoint, key: jax.Array, agent: Agent, env: Env) -> RunState:
        if env.on_device:
            template = loop.begin(key, agent, env)
        else:
            template = RunState(jax.random.key_data(key), 0, jax.eval_shape(agent.init, key), None)
        state, ppo_config = saved.restore(template), self.settings.ppo
        left = 1 - state.iteration / self.settings.iterations if ppo_config.anneal_lr else 1
        print(
            f"resuming from step {self.step:,} ({saved.path.name}) "
            f"with learning rate {ppo_config.learning_rate * left:.3g}",
            flush=True,
        )
        return state

    def _iterate(self, agent: Agent, env: Env) -> None:
        run, saved_at, resumed_at = self.settings.run, time.monotonic(), None
        self.signals.check()
        if self.unscored is not None:
            self._validate()
        if self.finished():
            return
        for state, latest in loop.iterate(self.state.key, agent, env, run.total_steps, self.state):
            # A process's first iteration is mostly compilation.
            if resumed_at is not None:
                self.timed_steps += self.settings.batch_size
                self.timed_seconds += time.monotonic() - resumed_at
            self.state, self.step = state, latest["step"]
            self._record(latest)
            if self.finished():
                return
            if time.monotonic() - saved_at >= run.checkpoint_seconds:
                self._save()
                saved_at = time.monotonic()
            self.signals.check()
            resumed_at = time.monotonic()

    def _record(self, latest: Metrics) -> None:
        settings, run = self.settings, self.settings.run
        self.window.add(latest)
        self.progress.show(
            self.step, self.totals()["steps_per_second"], self.window.means["episode_return"]
        )
        before, last = self.step - settings.batch_size, self.state.iteration == settings.iterations
        interval = run.eval_interval
        evaluate = interval and (last or self.step // interval > before // interval)
        stride = -(-settings.iterations // run.log_points)
        if evaluate or last or self.state.iteration % stride == 0:
            line = {"step": self.step, "seconds": self.seconds()} | latest | self.window.take()
            if evaluate:
                self.unscored = line
                self._validate()
            else:
                self.log.append(line)

    def _validate(self) -> None:
        """Evaluate, keep the weights if they are the best, and log the line that was waiting."""
        weights = self.state.agent.policy
        with self.signals.allowed():
            policy, episodes = Policy(self.settings, weights), self.settings.run.eval_episodes or 1
            result = evaluation.evaluate(policy, episodes, evaluation.VALIDATION_SEED)
        print(f"step {self.step:,}: validation {evaluation.describe(result)}", flush=True)
        if result["mean"] > self.best_score:
            self.best_score = result["mean"]
            info = {"step": self.step, "score": self.best_score}
            self.directory.save("best", {"agent": {"policy": weights}}, info)
        self.log.append(self.unscored | {"eval_score": result["mean"]})
        self.unscored = None

    def _save(self) -> None:
        if self.step == self.saved_step:
            return
        state = self.state if self.on_device else self.state._replace(actors=None)
        info = {"step": self.step, "seconds": self.seconds(), "unscored": self.unscored}
        info |= {"timed_steps": self.timed_steps, "timed_seconds": self.timed_seconds}
        self.log.sync()
        self.directory.save("step", state, info)
        self.saved_step = self.step
