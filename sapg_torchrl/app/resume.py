"""Where a run starts: from nothing, from its own folder, or from a checkpoint."""

import dataclasses
import logging
import os
from typing import Any

import yaml
from omegaconf import OmegaConf

from sapg_torchrl.app.parsing import typed
from sapg_torchrl.app.schema import TrainConfig
from sapg_torchrl.envs.isaacgym.remedies import PYTHON_VARIABLE
from sapg_torchrl.errors import UsageError, require
from sapg_torchrl.training.checkpoints import load_checkpoint
from sapg_torchrl.training.run_folder import RunFolder, find_checkpoint

logger = logging.getLogger(__name__)

_FIXED = ("task.", "algo.", "model.", "num_blocks", "seed")
# These say where and how patiently the task is run, not what it is.
_FREE = (
    *("task.python", "task.workers", "task.ray_address"),
    *(
        f"task.kwargs.{name}"
        for name in ("sim_device", "start_timeout", "step_timeout", "verbose", "num_threads")
    ),
)
# These belong to the machine or the command at hand, so a saved value is never taken over.
_NOT_INHERITED = ("device", "run_dir", "headless", "profile")


def saved_config(values: Any) -> TrainConfig:
    """Return a run's stored config, as it applies on this machine."""
    config = typed(TrainConfig, values)
    if config.task.python and os.environ.get(PYTHON_VARIABLE):
        logger.warning(
            "%s overrides the saved task.python=%s.", PYTHON_VARIABLE, config.task.python
        )
        config.task.python = None
    return config


def starting_point(
    given: TrainConfig, named: set[str], folder: RunFolder | None
) -> tuple[TrainConfig, dict[str, Any] | None]:
    """Return the config to train with, and the checkpoint to go on from, if any."""
    own = None if folder is None else _own_config(folder, given, named)
    config, path = own or given, None if folder is None else folder.latest_checkpoint()
    if path is None and config.checkpoint is not None:
        path = find_checkpoint(config.checkpoint)
    if path is None:
        return config, None
    checkpoint = load_checkpoint(path)
    if own is None:
        saved = saved_config(checkpoint["config"])
        config = _continued(saved, given, named, f"the checkpoint {path}")
    logger.info("Continuing from %s, after iteration %d.", path, checkpoint["iteration"])
    return config, checkpoint


def _own_config(folder: RunFolder, given: TrainConfig, named: set[str]) -> TrainConfig | None:
    """Return the config with which the folder's run goes on, or None if a new run starts there."""
    saved = _folder_config(folder)
    if saved is None:
        return None
    try:
        require(
            given.checkpoint in (None, saved.checkpoint),
            f"{folder.path} already holds a run, which checkpoint={given.checkpoint} would "
            "overwrite. Drop checkpoint to continue that run, or choose a new run_dir.",
        )
        return _continued(saved, given, named, f"the run in {folder.path}")
    except UsageError:
        # A run that never finished an iteration must not block its own corrected command.
        if folder.latest_checkpoint() or (
            folder.metrics.exists() and folder.metrics.stat().st_size
        ):
            raise
        return None


def _folder_config(folder: RunFolder) -> TrainConfig | None:
    if not any(path.exists() for path in (folder.config, folder.metrics, folder.checkpoints)):
        return None
    try:
        return saved_config(OmegaConf.load(folder.config))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UsageError(
            f"{folder.path} is in use, but {folder.config.name} there is not the config of a run: "
            f"{str(error).splitlines()[0]}\nChoose another run_dir."
        ) from error


def _continued(saved: TrainConfig, given: TrainConfig, named: set[str], source: str) -> TrainConfig:
    """Return the saved config with the options that the user named, if they may change."""
    old = _flat(dataclasses.asdict(saved))
    changes = {
        name: value
        for name, value in _flat(dataclasses.asdict(given)).items()
        if value != old.get(name) and (name in _NOT_INHERITED or _is_named(name, value, named))
    }
    conflicts = [
        f"{name}={value} (it has {old.get(name)})"
        for name, value in changes.items()
        if name.startswith(_FIXED) and name not in _FREE
    ]
    require(
        not conflicts,
        f"These options conflict with {source}: {', '.join(conflicts)}.\n"
        "Drop them to continue it, or start a new run in another run_dir.",
    )
    config = OmegaConf.create(dataclasses.asdict(saved))
    for name, value in changes.items():
        OmegaConf.update(config, name, value)
    return typed(TrainConfig, config)


def _is_named(name: str, value: Any, named: set[str]) -> bool:
    """Return whether the command line set an option, itself or by choosing a task or an algo."""
    chosen = {"task.simulator": "task", "task.id": "task", "algo.name": "algo"}.get(name)
    return (chosen in named and value is not None) or any(
        name == key or (key.startswith("task.kwargs") and name.startswith(f"{key}."))
        for key in named
    )


def _flat(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        leaves |= _flat(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return leaves
