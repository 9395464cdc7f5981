import pytest

from sapg_torchrl.errors import UsageError
from sapg_torchrl.training import evaluate
from tests.support import Countdown, Walk, small_model


@pytest.mark.parametrize(("episodes", "lengths"), [(1, [2]), (4, [2, 2, 30, 30]), (3, [2, 2, 30])])
def test_short_episodes_are_not_favoured(episodes, lengths):
    env = Walk(2, lengths=(2, 30))
    assert sorted(evaluate(env, small_model(env), episodes=episodes)["length"].tolist()) == lengths


def test_fillers_are_left_out_and_successes_are_scored():
    env = Countdown(style="next_step", length=5)
    scores = evaluate(env, small_model(env), episodes=4)
    expected = {"return": [5] * 4, "length": [5] * 4, "successes": [2] * 4}
    assert {name: values.tolist() for name, values in scores.items()} == expected


def test_an_endless_episode_is_an_error():
    env = Walk(2, lengths=(1000,))
    with pytest.raises(UsageError, match="not ended after 9 steps"):
        evaluate(env, small_model(env), episodes=1, max_episode_steps=9)
