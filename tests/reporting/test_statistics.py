import itertools
import statistics

import numpy as np
import pytest

from sapg_torchrl.errors import UsageError
from sapg_torchrl.reporting import band, interval, iqm
from tests.reporting.support import write_run


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([7], 7),
        ([1, 2, 9], 4),
        ([100, 1, 3, -50], 2),
        ([1, 2, 3, 4, 5, 16, 1000], 6),
        ([80, 1, 2, 3, 4, 5, 8, 70], 5),
    ],
)
def test_the_iqm_drops_a_quarter_at_each_end(scores, expected):
    assert iqm(scores) == expected


@pytest.mark.parametrize("scores", [[], [1, float("nan")], [1, None]])
def test_the_iqm_refuses_missing_scores(scores):
    with pytest.raises(UsageError, match="at least one score"):
        iqm(scores)


def test_the_interval_is_that_of_all_possible_resamples():
    scores = [3.0, 41.0, 7.0, 19.0, 0.5, 12.0]
    exact = [statistics.fmean(sorted(x)[1:-1]) for x in itertools.product(scores, repeat=6)]
    low, high = interval(scores)
    assert np.quantile(exact, 0.02) <= low <= np.quantile(exact, 0.03)
    assert np.quantile(exact, 0.97) <= high <= np.quantile(exact, 0.98)


def test_the_interval_depends_on_its_seed_and_not_on_the_order():
    scores = np.random.default_rng(0).normal(size=20)
    assert interval(scores) == interval(scores[::-1]) != interval(scores, seed=1)


def test_an_interval_needs_three_seeds():
    assert interval([1, 2]) is None
    # One resample in 27 is all lowest, which is more than 2.5%.
    assert interval([1, 2, 6]) == (1, 6)


def test_a_band_interpolates_and_covers_only_what_all_runs_do(tmp_path):
    fine = write_run(tmp_path / "a", [None, 2, 3, 4, 5, 6])
    coarse = write_run(tmp_path / "b", [10, 40], step=150)
    empty = write_run(tmp_path / "c", [None])
    x, middle, low, high = (part.tolist() for part in band([fine, coarse, empty], "return"))
    assert (x, middle, low, high) == ([200, 300], [11, 21.5], [2, 3], [20, 40])
    assert band([fine, coarse], "return", "seconds").middle.tolist() == [21]


def test_a_long_band_is_thinned_and_has_each_points_interval(tmp_path):
    runs = [write_run(tmp_path / str(x), [x] * 300 + [-x]) for x in (1, 2, 4, 8, 100)]
    x, middle, low, high = band(runs, "return")
    assert (len(x), x[0], x[-1]) == (200, 100, 30_100)
    assert middle[[0, -1]] == pytest.approx([14 / 3, -14 / 3])
    assert (low[-1], high[-1]) == pytest.approx(interval([-1, -2, -4, -8, -100]))
