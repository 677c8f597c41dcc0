"""Environments that misbehave as real ones do. Workers import this module, so it loads no JAX."""

import ctypes
import json
import os
import resource
import subprocess
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

# For the tests that are not about worker processes.
QUICK_BACKEND = "sync"

# Environment variables, which reach an environment in whichever process it is made.
JOURNAL = "SAMPLE_JOURNAL"  # the file in which environments note what happens to them
FAULT = "SAMPLE_FAULT"  # the method in which `Unreliable` fails

FIRST_VALIDATION_SEED, FIRST_TRAINING_SEED = 2**23, 2**24
SCORE = 30  # an episode has this many steps, and each pays 1
# An environment takes 8 steps in an iteration, so 64 steps of the batch are whole by this one.
IN_THIRD_ITERATION = 20
HEAVY_BYTES = 100_000_000


def id_of(env_class):
    return f"{__name__}:{env_class.__name__}-v0"


def registered(env_class):
    name = env_class.__name__
    gymnasium.register(f"{name}-v0", entry_point=f"{__name__}:{name}")
    return env_class


class Journal:
    """What the environments of one test did, in order, across processes."""

    def __init__(self, path):
        self.path = Path(path)
        self.gate = self.path.with_name("gate")

    def add(self, event, **details):
        with self.path.open("a") as file:
            file.write(json.dumps({"event": event, "pid": os.getpid()} | details) + "\n")

    def entries(self, event=None):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [entry for entry in map(json.loads, lines) if event in (None, entry["event"])]

    def count_open(self):
        return len(self.entries("made")) - len(self.entries("closed"))


def journal():
    return Journal(os.environ[JOURNAL])


def note(event, **details):
    if JOURNAL in os.environ:
        journal().add(event, **details)


def users_bug():
    return 1 / 0


@registered
class Steady(gymnasium.Env):
    """It has CartPole's spaces, and every policy gets `SCORE`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012
    observation_space, action_space = Box(-1, 1, (4,)), Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode, self.phase = render_mode, None
        self.steps = self.episode_steps = 0
        self.closed = False
        note("made", render_mode=render_mode)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            phases = ["test", "validation", "training"]
            self.phase = phases[(seed >= FIRST_VALIDATION_SEED) + (seed >= FIRST_TRAINING_SEED)]
        self.episode_steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        self.episode_steps += 1
        self.on_step()
        return self.observe(), self.reward(), self.episode_steps == SCORE, False, {}

    def render(self):
        return np.full((16, 16, 3), self.episode_steps, np.uint8)

    def close(self):
        if not self.closed:
            self.closed = True
            note("closed")

    def on_step(self):
        pass

    def observe(self):
        return self.np_random.uniform(-1, 1, 4).astype(np.float32)

    def reward(self):
        return 1.0


@registered
class Unreliable(Steady):
    """It is sound until `FAULT` is set, so a run that it has trained can meet a fault later."""

    def __init__(self, render_mode=None):
        self.fault = os.environ.get(FAULT)
        if self.fault == "__init__":
            users_bug()
        if self.fault == "a second copy's __init__" and journal().count_open():
            users_bug()
        super().__init__(render_mode)

    def reset(self, **arguments):
        if self.fault == "reset":
            users_bug()
        return super().reset(**arguments)

    def on_step(self):
        if self.fault == "step":
            users_bug()
        if self.fault == "breakpoint" and self.steps == 1:
            breakpoint()
        if self.fault == "wait":
            wait_at_gate()

    def reward(self):
        return np.nan if self.fault == "reward" else 1.0

    def render(self):
        if self.fault == "render":
            users_bug()
        return super().render()


def wait_at_gate():
    note("waiting")
    deadline = time.monotonic() + 300
    while not journal().gate.exists() and time.monotonic() < deadline:
        time.sleep(0.01)


@registered
class Gated(Steady):
    """At one of its steps it waits until the test opens the journal's gate."""

    def __init__(self, at, render_mode=None):
        super().__init__(render_mode)
        self.at = at

    def on_step(self):
        if self.steps == self.at:
            wait_at_gate()


@registered
class Watcher(Steady):
    """It notes the newest checkpoint that a kill at this moment would leave."""

    def __init__(self, run_dir, render_mode=None):
        super().__init__(render_mode)
        self.checkpoints = Path(run_dir, "checkpoints")

    def on_step(self):
        saved = [int(x.stem.removeprefix("step-")) for x in self.checkpoints.glob("step-*.npz")]
        note(self.phase, saved=max(saved, default=None), episode_steps=self.episode_steps)


@registered
class NanReward(Steady):
    def __init__(self, during, render_mode=None):
        super().__init__(render_mode)
        self.during = during

    def reward(self):
        is_due = self.phase == self.during and self.episode_steps == IN_THIRD_ITERATION
        return np.nan if is_due else 1.0


@registered
class BrokenSensor(Steady):
    """One copy shows a NaN. A single worker steps them in order, which tells each its index."""

    def __init__(self, index, render_mode=None):
        super().__init__(render_mode)
        self.index = index

    def observe(self):
        observation = super().observe()
        if self.steps == IN_THIRD_ITERATION:
            if len(journal().entries("arrived")) == self.index:
                observation[0] = np.nan
            note("arrived")
        return observation


@registered
class TakesNoRenderMode(Steady):
    def __init__(self):
        super().__init__()


@registered
class NeedsDisplay(Steady):
    def __init__(self, render_mode=None):
        if render_mode:
            raise RuntimeError("cannot connect to a display")
        super().__init__()


@registered
class AbortsInRender(Steady):
    def render(self):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.abort()


@registered
class PaysMoreWhenDrawn(Steady):
    def reward(self):
        return 2.0 if self.render_mode else 1.0


@registered
class HasChild(Steady):
    """Like a simulator behind a socket: a process that starts at `reset` and ends at `close`."""

    child = None

    def reset(self, **arguments):
        if self.child is None:
            quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
            self.child = subprocess.Popen(["sleep", "600"], **quiet)
            note("child", pid=self.child.pid)
        return super().reset(**arguments)

    def close(self):
        if self.child is not None:
            self.child.kill()
            self.child.wait()
        super().close()


@registered
class OneFails(HasChild):
    """Of all its copies in all processes, exactly one raises."""

    def on_step(self):
        if self.steps == IN_THIRD_ITERATION:
            try:
                journal().gate.touch(exist_ok=False)
            except FileExistsError:
                return
            users_bug()


@registered
class HangsInC(HasChild):
    """It deadlocks while holding the interpreter's lock, so no thread or signal handler runs."""

    def on_step(self):
        libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(256)
        libc.pthread_mutex_init(mutex, None)
        libc.pthread_mutex_lock(mutex)
        note("waiting")
        libc.pthread_mutex_lock(mutex)


@registered
class TerminatesChild(Steady):
    def on_step(self):
        if self.steps == 1:
            note("terminated", status=subprocess.run(["sh", "-c", "kill -TERM $$"]).returncode)


@registered
class Licensed(Steady):
    """Only one copy may be open at a time."""

    def __init__(self, render_mode=None):
        if journal().count_open():
            note("denied")
            raise RuntimeError("the licence is in use")
        super().__init__(render_mode)


@registered
class Slow(Steady):
    """The last step of its first episode takes `seconds`, or the reset after that does."""

    def __init__(self, method, seconds, render_mode=None):
        super().__init__(render_mode)
        self.method, self.seconds = method, seconds

    def reset(self, **arguments):
        self.dawdle("reset")
        return super().reset(**arguments)

    def on_step(self):
        self.dawdle("step")

    def dawdle(self, method):
        if method == self.method and self.steps == SCORE:
            note("slow")
            time.sleep(self.seconds)


@registered
class Heavy(Steady):
    """It takes `HEAVY_BYTES`, and stops a trainer that would fill the machine with copies."""

    def __init__(self, render_mode=None):
        if journal().count_open() >= 10:
            raise MemoryError("more copies than an estimate needs")
        super().__init__(render_mode)
        self.world = np.ones(HEAVY_BYTES, np.uint8)

    def close(self):
        self.world = None
        super().close()


@registered
class Chatty(Steady):
    """It prints as Python code does, and as a C library does."""

    def __init__(self, render_mode=None):
        super().__init__(render_mode)
        self.on_step()

    def on_step(self):
        print("chatter from Python", flush=True)
        os.write(1, b"chatter from C\n")


@registered
class FloatForArray(Steady):
    observation_space = Box(-1, 1, (1,))

    def observe(self):
        return float(super().observe()[0])


@registered
class ArrayForFloat(Steady):
    observation_space = Box(-1, 1, ())

    def observe(self):
        return super().observe()[:1]


@registered
class StackedPictures(Steady):
    """What Gymnasium's grayscale and frame-stacking wrappers give together."""

    observation_space = Box(0, 255, (4, 84, 84, 1), np.uint8)

    def observe(self):
        return self.np_random.integers(0, 256, self.observation_space.shape, np.uint8)


@registered
class ResetGivesNoInfo(Steady):
    def reset(self, **arguments):
        return super().reset(**arguments)[0]


@registered
class ResetTakesNoSeed(Steady):
    def reset(self):
        return super().reset()[0]


@registered
class StepGivesDone(Steady):
    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info
