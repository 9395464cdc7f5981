"""The suite on the adapters whose simulators the plain test environment has."""

from functools import partial

import pytest
import torch

from sapg_torchrl.envs import EnvPoolEnv, GymnasiumEnv, PlanarHandEnv
from sapg_torchrl.envs.conformance import check_adapter


def check(make_env, limit, option="max_episode_steps", **options):
    check_adapter(
        partial(make_env, **{option: limit}),
        make_longer=partial(make_env, **{option: 2 * limit}),
        time_limit=limit,
        **options,
    )


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_gymnasium(mode):
    vector = {
        "vectorization_mode": "sync",
        "vector_kwargs": {"autoreset_mode": mode, "copy": False},
    }
    check(partial(GymnasiumEnv, "CartPole-v1", **vector), 16)


def test_gymnasium_with_its_own_vector_env():
    check(partial(GymnasiumEnv, "CartPole-v1"), 16)


def test_gymnasium_with_continuous_actions():
    check(partial(GymnasiumEnv, "Pendulum-v1"), 6, terminates=False)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Hopper-v4"])
def test_envpool(env_id):
    check(partial(EnvPoolEnv, env_id), 16)


def test_planar_hand():
    # The hand observes its clock as a share of the limit, so a longer episode cannot be compared.
    # Some of the hands, each set on one course, sweep the box out of play.
    env = partial(PlanarHandEnv, "PlanarThrow", steps_per_goal=20)
    joints = env(num_envs=1).action_spec.shape[-1]
    course = torch.randn(128, joints, generator=torch.Generator().manual_seed(0))
    check_adapter(env, time_limit=20, num_envs=128, policy=lambda _: course)
