import pytest
import torch
from torchrl.envs import StepCounter, TransformedEnv, check_env_specs

from sapg_torchrl.errors import UsageError
from tests.support import Countdown

FORMS = [{"final": "given"}, {"final": "absent"}, {"final": "nan"}, {"style": "next_step"}]


def trace(env, steps=8):
    rollout = env.rollout(
        steps, lambda td: td.set("action", torch.ones(2, 1)), break_when_any_done=False
    )
    return {key: x[0].flatten().tolist() for key, x in rollout.items(True, True)}


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_specs(form):
    check_env_specs(Countdown(**form), break_when_any_done="both")


@pytest.mark.parametrize(("final", "last"), [("given", 3), ("absent", 2), ("nan", 2)])
def test_same_step_resets(final, last):
    seen = trace(Countdown(final=final))
    assert seen["observation"] == [0, 1, 2, 10, 11, 12, 20, 21]
    assert seen["next", "observation"] == [1, 2, last, 11, 12, 10 + last, 21, 22]
    assert seen["next", "truncated"] == seen["next", "done"] == [0, 0, 1, 0, 0, 1, 0, 0]
    assert seen["is_init"] == [1, 0, 0, 1, 0, 0, 1, 0]
    assert sum(seen["next", "final_observation_lost"]) == (0 if final == "given" else 2)
    assert all(seen["next", "valid"])


def test_next_step_resets():
    seen = trace(Countdown(style="next_step"))
    assert seen["observation"] == [0, 1, 2, 3, 10, 11, 12, 13]
    assert seen["next", "observation"] == [1, 2, 3, 10, 11, 12, 13, 20]
    assert seen["next", "done"] == [0, 0, 1, 0, 0, 0, 1, 0]
    assert seen["next", "valid"] == seen["next", "reward"] == [1, 1, 1, 0, 1, 1, 1, 0]
    assert seen["is_init"] == [1, 0, 0, 1, 1, 0, 0, 1]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_the_path_without_host_reads_equals_torchrls_own(form):
    assert trace(Countdown(**form)) == trace(TransformedEnv(Countdown(**form)))


def test_terminated_wins_over_truncated():
    seen = trace(Countdown(terminated=True, truncated=True), 3)
    assert (seen["next", "terminated"], seen["next", "truncated"]) == ([0, 0, 1], [0, 0, 0])


def test_the_simulator_gets_its_own_clamped_copy_of_the_action():
    env = Countdown()
    step = env.step(env.reset().set("action", torch.tensor([[5.0], [-0.5]])))
    assert env.given.flatten().tolist() == [1, -0.5]
    assert step["action"].flatten().tolist() == [5, -0.5]


def test_a_full_reset_forgets_a_pending_filler():
    env = Countdown(style="next_step")
    trace(env, 3)
    assert trace(env, 3)["next", "valid"] == [1, 1, 1]


def test_a_transform_may_end_all_episodes_early_but_not_some():
    assert trace(Countdown().append_transform(StepCounter(2)), 4)["observation"] == [0, 1, 0, 1]
    env = Countdown()
    with pytest.raises(UsageError, match="cannot end some episodes early"):
        env.reset(env.reset().set("_reset", torch.tensor([[True], [False]])))
