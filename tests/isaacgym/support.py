"""Builds the stand-in's tasks, in this process or for a worker.

This folder has no `__init__.py`, with which pytest would import it as `isaacgym`.
"""

import os
import shlex
import sys
from pathlib import Path

import torch

from sapg_torchrl.envs.isaacgym import IsaacGymEnv

STANDIN = Path(__file__).resolve().parent / "standin"


def write_interpreter(folder, *, python=None, path=(STANDIN,)):
    """Return a script that runs the tests' worker Python with the stand-in on its path."""
    python = python or os.environ.get("SAPG_TEST_WORKER_PYTHON") or sys.executable
    script = Path(folder) / "python"
    script.write_text(
        "#!/bin/sh\n"
        f"export PYTHONPATH={shlex.quote(os.pathsep.join(map(str, path)))}\n"
        f'exec {shlex.quote(str(python))} "$@"\n'
    )
    script.chmod(0o755)
    return script


def vec_task(cls, num_envs=4, **env):
    return cls({"env": {"numEnvs": num_envs, "episodeLength": 6, **env}})


def local(cls, num_envs=4, seed=0, **env):
    return IsaacGymEnv(vec_task(cls, num_envs, **env), seed=seed)


def play(env, steps, action=0.0):
    """Reset, and return `[N, steps]` under an action that is a number or a function of a step."""

    def policy(tensordict):
        if callable(action):
            return tensordict.set("action", action(tensordict))
        return tensordict.set("action", torch.full(env.action_spec.shape, action))

    return env.rollout(steps, policy, break_when_any_done=False)
