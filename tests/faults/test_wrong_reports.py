"""A run repeats, and what is said of runs is true of them."""

import json
import re
from functools import partial

import optax
import pytest

import jaxppo
from jaxppo import evaluate, plot
from tests.commands import call, log_of
from tests.faults.bandits import SCORES, SMALL, Wage, flags


@pytest.fixture(scope="module")
def lotteries(tmp_path_factory):
    """Runs on an environment that draws from `np.random` and `random`."""
    folder = tmp_path_factory.mktemp("lotteries")
    for name, seed in {"first": 0, "again": 0, "other": 1}.items():
        call(*flags("Lottery", folder / name, seed=seed, eval_episodes=2))
    return folder


def training_returns(run):
    return [line["episode_return"] for line in log_of(run)]


def scores(run):
    return json.loads((run / "summary.json").read_text())["evaluation"]["returns"]


def test_a_seed_decides_what_the_global_generators_draw_in_training(lotteries):
    assert training_returns(lotteries / "first") == training_returns(lotteries / "again")
    assert training_returns(lotteries / "first") != training_returns(lotteries / "other")


def test_a_seed_decides_what_the_global_generators_draw_in_evaluation(lotteries):
    assert scores(lotteries / "first") == scores(lotteries / "again")
    assert len(set(scores(lotteries / "first"))) == 2


def table(capsys, folder, *runs):
    """What `plot` prints: for each line of its table, the cells by their headings."""
    capsys.readouterr()
    call(*runs, "--out", folder / "plot.svg", command=plot)
    lines = [re.split(r"\s{2,}", line.strip()) for line in capsys.readouterr().out.splitlines()]
    header = next(cells for cells in lines if "seeds" in cells)
    below = lines[lines.index(header) + 1 :]
    return [dict(zip(header, cells, strict=False)) for cells in below if len(cells) > 2]


def seed_counts(capsys, folder, *runs):
    return [int(line["seeds"]) for line in table(capsys, folder, *runs)]


def test_two_runs_of_one_seed_are_not_pooled(lotteries, tmp_path, capsys):
    assert seed_counts(capsys, tmp_path, lotteries / "first", lotteries / "again") == [1, 1]


def run_in_python(path, seed, wage=1.0, optimizer=optax.adam, rate=1e-3):
    """The factory and the optimiser are new objects each time, as they are in a second script."""
    jaxppo.run(partial(Wage, wage), path, optimizer=optimizer(rate), seed=seed, **SMALL)
    return path


@pytest.fixture(scope="module")
def python_run(tmp_path_factory):
    return run_in_python(tmp_path_factory.mktemp("python"), seed=0)


@pytest.mark.parametrize(
    "change",
    [{"optimizer": optax.sgd}, {"rate": 1e-2}, {"wage": 2.0}],
    ids=["optimiser", "optimiser's rate", "factory"],
)
def test_runs_with_other_parts_are_not_pooled(change, python_run, tmp_path, capsys):
    other = run_in_python(tmp_path / "other", seed=1, **change)
    assert seed_counts(capsys, tmp_path, python_run, other) == [1, 1]


def test_two_seeds_with_the_same_parts_are_pooled(python_run, tmp_path, capsys):
    other = run_in_python(tmp_path / "other", seed=1)
    assert seed_counts(capsys, tmp_path, python_run, other) == [2]


def printed_score(capsys):
    return float(re.findall(r"\bscore (-?[\d.]+(?:e[-+]?\d+)?)", capsys.readouterr().out)[-1])


@pytest.mark.parametrize("name", SCORES)
def test_a_score_is_printed_with_four_significant_digits(name, tmp_path, capsys):
    run, printed = tmp_path / "run", {}
    call(*flags(f"{name}Wage", run, eval_episodes=1))
    printed["train"] = printed_score(capsys)
    call(run, "--episodes", 1, command=evaluate)
    printed["evaluate"] = printed_score(capsys)
    printed["plot"] = float(table(capsys, tmp_path, run)[0]["mean"])
    assert printed == pytest.approx(dict.fromkeys(printed, SCORES[name]), rel=1e-5)
