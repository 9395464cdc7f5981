"""From `task=` to an env."""

import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

import torch
from torchrl.data import Composite
from torchrl.envs import EnvBase

from sapg_torchrl import envs, keys
from sapg_torchrl.app.schema import TaskConfig
from sapg_torchrl.envs import FrameStack, hooks
from sapg_torchrl.envs.workers import WorkerEnv
from sapg_torchrl.errors import UsageError, require
from sapg_torchrl.importing import import_named, look_in_working_directory
from sapg_torchrl.run_format import MACHINE_OPTIONS as MACHINE_OPTIONS
from sapg_torchrl.specs import EnvSpecs, check_layout

logger = logging.getLogger(__name__)

SIMULATORS = {
    "brax": "BraxEnv",
    "envpool": "EnvPoolEnv",
    "gymnasium": "GymnasiumEnv",
    "isaacgym": "IsaacGymEnv",
    "isaaclab": "IsaacLabEnv",
    "mjlab": "MjlabEnv",
    "multiagent": "MultiAgentGymnasiumEnv",
    "pettingzoo": "PettingZooEnv",
    "planar": "PlanarHandEnv",
    "selfplay": "SelfPlayEnv",
    "vmas": "VmasEnv",
}
"""Each is a class in `sapg_torchrl.envs` that takes `task.id`, then a factory's keywords."""

_FOR_WORKERS = ("custom", "envpool", "gymnasium")


def make_env(
    task: TaskConfig,
    *,
    num_envs: int,
    device: torch.device,
    seed: int,
    compile_step: bool = False,
    headless: bool = True,
    render: bool = False,
) -> EnvBase:
    """Build the task's env. The last three arguments go only to a factory that names them."""
    _check_workers(task)
    factory, positional = _factory(task)
    signature = _signature(factory)
    offered = {"compile_step": compile_step, "headless": headless, "render": render}
    arguments = {"num_envs": num_envs, "device": device, "seed": seed}
    arguments |= {name: x for name, x in offered.items() if name in signature.parameters}
    if task.python is not None:
        require("python" in signature.parameters, "task.python is for Isaac Gym's tasks only.")
        arguments["python"] = task.python
    for name in task.kwargs:
        require(name not in arguments, f"Drop task.kwargs.{name}: the trainer sets it itself.")
    # EnvBase's metaclass would take this keyword as its own, and wrap the env in a second reset.
    require(
        task.simulator == "custom" or "auto_reset" not in task.kwargs,
        "Drop task.kwargs.auto_reset: the adapter decides who resets.",
    )
    if not headless and "headless" not in arguments:
        logger.warning("headless=false has no effect: this task has no viewer.")
    try:
        signature.bind(*positional, **arguments, **task.kwargs)
    except TypeError as error:
        raise UsageError(
            f"{task.factory or task.id} must accept {', '.join([*arguments, *task.kwargs])} "
            f"as keywords, but: {error}."
        ) from error

    # A worker passes its own num_envs, device and seed, which win over these.
    make = functools.partial(factory, *positional, **arguments, **task.kwargs)
    if not task.clip_actions:
        make = functools.partial(_unclipped, make)
    if task.workers:
        place: Any = {"ray_address": task.ray_address, "device": device, "seed": seed}
        env = WorkerEnv(make, num_envs=num_envs, workers=task.workers, **place)
        env.clips_actions = task.clip_actions
    else:
        env = make()
    check_layout(env)
    require(
        env.batch_size[0] == num_envs * hooks.agents(env),
        f"num_envs={num_envs}, but {task.factory or task.id} made {env.batch_size[0]} envs. "
        "Pass num_envs on to the env's batch size.",
    )
    if task.frame_stack == 1:
        return env
    specs = read_specs(task, env)
    read = [specs.observation, specs.critic_observation or Composite()]
    stacked = [key for spec in read for key, _ in spec.items(True, True) if key != keys.ACTION_MASK]
    return FrameStack(env, task.frame_stack, list(dict.fromkeys(stacked)))


def has_viewer(task: TaskConfig) -> bool:
    """Return whether the task opens a window of its own when it is not headless."""
    return "headless" in _signature(_factory(task)[0]).parameters


def for_playing(task: TaskConfig) -> TaskConfig:
    """Return the task as it is run for a few episodes."""
    # These need no workers, and a checkpoint must not choose a cluster to connect to.
    # Physics runs on the policy's own device, as the training machine's GPU may not exist here.
    kwargs = {name: x for name, x in task.kwargs.items() if name != "sim_device"}
    return dataclasses.replace(task, workers=0, ray_address=None, kwargs=kwargs)


def read_specs(task: TaskConfig, env: EnvBase) -> EnvSpecs:
    """Return the env's specs, with the observations that the task chooses."""

    def nested(names: list[str] | None) -> Any:
        return names and [tuple(name.split(".")) if "." in name else name for name in names]

    chosen = nested(task.observation_keys), nested(task.critic_keys)
    return EnvSpecs.from_env(env, *chosen, use_mask=task.action_mask)


def check_specs(trained: EnvSpecs, found: EnvSpecs) -> None:
    """Refuse an env that a checkpoint's model does not fit."""
    for role, size in trained.sizes().items():
        require(
            found.sizes()[role] == size,
            f"The checkpoint's {role} is {size}, but this env's is {found.sizes()[role]}. "
            "Use the env and the task options that it was trained with.",
        )


def _check_workers(task: TaskConfig) -> None:
    if task.simulator in SIMULATORS and task.simulator not in _FOR_WORKERS:
        require(
            not task.workers and task.ray_address is None,
            f"Drop {'task.workers' if task.workers else 'task.ray_address'}: {task.simulator} "
            f"steps all its envs as one batch. Workers are for {', '.join(_FOR_WORKERS)} tasks.",
        )
    require(
        task.workers > 0 or task.ray_address is None,
        "task.ray_address has no effect with task.workers=0. Set that to the number of actors, "
        "or set task.ray_address=null.",
    )


def _factory(task: TaskConfig) -> tuple[Callable[..., Any], list[str]]:
    look_in_working_directory()
    if task.simulator == "custom":
        require(task.id is None, "task=custom takes task.factory, not task.id. Use task.kwargs.")
        if task.factory is None:
            raise UsageError("task=custom needs task.factory=package.module.function.")
        return import_named("task.factory", task.factory), []
    require(
        task.simulator in SIMULATORS,
        f"task.simulator must be custom or one of {', '.join(SIMULATORS)}, not {task.simulator!r}.",
    )
    require(task.factory is None, "task.factory has no effect without task=custom. Add that.")
    if task.id is None:
        raise UsageError(f"task={task.simulator} needs the env's id: add task.id=ID.")
    if ":" in task.id:
        logger.info("Importing %s, which task.id=%s names.", task.id.partition(":")[0], task.id)
    return getattr(envs, SIMULATORS[task.simulator]), [task.id]


def _signature(factory: Callable[..., Any]) -> inspect.Signature:
    # EnvBase's metaclass takes any keyword, which hides the constructor's own.
    constructor: Any = factory.__init__ if isinstance(factory, type) else None  # type: ignore[misc]
    return inspect.signature(functools.partial(constructor, None) if constructor else factory)


def _unclipped(make: Callable[..., EnvBase], **arguments: Any) -> EnvBase:
    return hooks.stop_clipping(make(**arguments))
