"""Calls that work on any env. `SimulatorEnv` documents the optional methods behind them."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase
from torchrl.envs import EnvBase, TransformedEnv

from sapg_torchrl.errors import require


def optional(env: EnvBase, name: str) -> Any:
    """Return an attribute that the env, or the one under its transforms, defines. Else None."""
    # getattr would not do: SerialEnv and ParallelEnv answer to any name, by asking their workers.
    if inspect.getattr_static(env, name, None) is not None:
        return getattr(env, name)
    return optional(env.base_env, name) if isinstance(env, TransformedEnv) else None


def agents(env: EnvBase) -> int:
    """Return how many of the env's rows belong to one game."""
    count = optional(env, "agents")
    return count if isinstance(count, int) else 1


def stop_clipping(env: EnvBase) -> EnvBase:
    """Have the env be given actions as they are sampled, and return it."""
    env.clips_actions = False
    if isinstance(env, TransformedEnv):
        stop_clipping(env.base_env)
    return env


def scalars(env: EnvBase, method: str) -> dict[str, float]:
    """Return the env's "metrics" or "curriculum" as Python floats. An array gives its mean."""
    hook = optional(env, method)
    figures = hook() if callable(hook) else {}
    return {
        name: torch.as_tensor(x, dtype=torch.float64).mean().item() for name, x in figures.items()
    }


def curriculum(env: EnvBase) -> dict[str, float]:
    """Return the env's difficulty."""
    state = scalars(env, "curriculum")
    require(
        not state or optional(env, "set_curriculum") is not None,
        f"{type(env).__name__} has a curriculum method. Add set_curriculum, which restores it.",
    )
    return state


def env_metrics(env: EnvBase) -> dict[str, float]:
    """Return the env's own figures and its difficulty, named as in the log."""
    groups = {"env": scalars(env, "metrics"), "curriculum": curriculum(env)}
    return {f"{group}/{name}": x for group, named in groups.items() for name, x in named.items()}


def set_curriculum(env: EnvBase, state: Mapping[str, float]) -> None:
    """Restore the env's difficulty, if one was saved."""
    if state:
        hook = optional(env, "set_curriculum")
        require(hook is not None, "The checkpoint has a curriculum, and this env cannot take one.")
        hook(state)


def freeze_curriculum(env: EnvBase) -> None:
    """Stop the env's difficulty from changing, if it has a way to."""
    if hook := optional(env, "freeze_curriculum"):
        hook()


def step_and_maybe_reset(
    env: EnvBase, tensordict: TensorDictBase
) -> tuple[TensorDictBase, TensorDictBase]:
    """Return a step's outcome and the env's next input."""
    if (
        type(env).step_and_maybe_reset is not EnvBase.step_and_maybe_reset
        or getattr(env, "_torchrl_native_autoreset", False)
        or env._post_step_mdp_hooks is not None
    ):
        tensordict, following = env.step_and_maybe_reset(tensordict)
        return tensordict["next"], following
    # EnvBase's own method, but with a copy first: a reset may overwrite the step's buffers.
    tensordict = env.step(tensordict)
    tensordict["next"] = tensordict["next"].clone()
    return tensordict["next"], env.maybe_reset(env.step_mdp(tensordict))


def picture(env: EnvBase) -> np.ndarray:
    """Return what the env's `render` draws."""
    render = optional(env, "render")
    require(render is not None, "This env has no render method, so it cannot be filmed or shown.")
    drawn = np.asarray(render())
    require(drawn.dtype == np.uint8, "The env's render must return a uint8 image.")
    return drawn


def render_fps(env: EnvBase) -> float:
    """Return the steps a second at which the env's pictures play in real time."""
    return optional(env, "render_fps") or 30.0


def close(env: EnvBase) -> None:
    """Close an env whether or not it is open, also if its `close` lacks TorchRL's keyword."""
    if "raise_if_closed" in inspect.signature(env.close).parameters:
        env.close(raise_if_closed=False)
    else:
        env.close()
