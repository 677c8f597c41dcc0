import pytest

from jaxppo.reports import plots


def test_seeds_that_do_not_overlap_in_time_still_make_a_curve():
    logs = [
        [{"step": i, "seconds": start + i, "episode_return": gain * i} for i in range(1, 4)]
        for start, gain in ((10, 1), (0, 3))
    ]
    steps, seconds, curves = plots._on_one_grid(logs)
    assert (steps[0], steps[-1]) == (1, 3)
    assert seconds == pytest.approx(5 + steps)
    assert curves.mean(0) == pytest.approx(2 * steps)
