import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sapg_torchrl.objectives.targets import Transitions, gae, n_step_return, one_step_return


def steps(reward, value, next_value, ends):
    """`ends` has a letter a step: . goes on, t time-out, T terminal, B both, x invalid."""

    def column(values):
        return torch.tensor(list(values))[None, :, None]

    return Transitions.masked(
        reward=column(map(float, reward)),
        value=column(map(float, value)),
        next_value=column(map(float, next_value)),
        terminated=column(end in "TB" for end in ends),
        done=column(end in "tTB" for end in ends),
        valid=column(end != "x" for end in ends),
    )


def test_one_step_return():
    got = one_step_return(steps([1] * 4, [9] * 4, [4, 6, math.nan, 8], ".tTB"), 0.5)
    assert got.flatten().tolist() == [3, 4, 1, 1]


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        (".....", [1 + 1 + 1 + 3, 2 + 2 + 2 + 4, 4 + 4 + 4 + 5, 8 + 8 + 10, 16 + 20]),
        (".t...", [1 + 1 + 4, 2 + 8, 17, 26, 36]),
        (".T...", [1 + 1, 2, 17, 26, 36]),
    ],
)
def test_three_step_return(ends, expected):
    data = steps([1, 2, 4, 8, 16], [0] * 5, [8, 16, 24, 32, 40], ends)
    assert n_step_return(data, 0.5, 3).flatten().tolist() == expected


def test_gae():
    # The errors are 1 + 2 - 2, 1 + 3 - 4 and 1 + 5 - 6.5, and each step back weighs a quarter.
    advantage, target = gae(steps([1, 1, 1], [2, 4, 6.5], [4, 6, 10], "..."), 0.5, 0.5)
    assert advantage.flatten().tolist() == [1 - 0.5 / 16, -0.5 / 4, -0.5]
    assert target.flatten().tolist() == [3 - 0.5 / 16, 3.875, 6]


@pytest.mark.parametrize("end", "tTB")
def test_the_next_episode_does_not_reach_back(end):
    ends = "...." + end + "." * 11
    quiet, loud = (steps([1] * 5 + [r] * 11, range(16), range(1, 17), ends) for r in (0, 1000))
    for estimate in (lambda x: gae(x, 0.99, 0.95)[0], lambda x: n_step_return(x, 0.99, 3)):
        assert torch.equal(estimate(quiet)[:, :5], estimate(loud)[:, :5])
        assert (estimate(quiet)[:, 5:] != estimate(loud)[:, 5:]).all()


@settings(derandomize=True, deadline=None)
@given(st.text("...tTBx", min_size=1, max_size=12), st.integers(1, 5))
def test_sums_equal_their_definitions_for_any_pattern(ends, n):
    torch.manual_seed(len(ends))
    reward, value, after = (
        [math.nan if end == "x" else x for end, x in zip(ends, row, strict=True)]
        for row in torch.randn(3, len(ends)).tolist()
    )
    data = steps(reward, value, after, ends)
    returns, advantages = n_step_return(data, 0.9, n).flatten(), gae(data, 0.9, 0.7)[0].flatten()

    def tail(k):
        return 0 if ends[k] in "TB" else after[k]

    for t in (t for t, end in enumerate(ends) if end != "x"):
        last = t
        while ends[last] == "." and ends[last + 1 : last + 2] not in ("", "x"):
            last += 1
        errors = [reward[k] + 0.9 * tail(k) - value[k] for k in range(t, last + 1)]
        assert advantages[t] == pytest.approx(
            sum(0.63**i * e for i, e in enumerate(errors)), abs=1e-5
        )
        last = min(last, t + n - 1)
        rewards = sum(0.9**i * r for i, r in enumerate(reward[t : last + 1]))
        assert returns[t] == pytest.approx(rewards + 0.9 ** (last - t + 1) * tail(last), abs=1e-5)
