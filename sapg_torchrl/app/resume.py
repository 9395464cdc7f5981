"""Where a run starts: from nothing, from its own folder, or from a checkpoint."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf

from sapg_torchrl.app.parsing import OPEN_GROUPS, config_dir, typed
from sapg_torchrl.app.schema import ModelConfig, TrainConfig
from sapg_torchrl.envs.isaacgym.remedies import PYTHON_VARIABLE
from sapg_torchrl.errors import UsageError, first_line, require
from sapg_torchrl.run_format import MACHINE_OPTIONS, flat_options
from sapg_torchrl.training.run_folder import RunFolder, open_checkpoint

logger = logging.getLogger(__name__)

_FIXED = ("task.", "algo.", "model.", "num_blocks", "seed", "finetune", "reset_std")
_NETWORK = tuple(
    f"model.{option.name}"
    for option in dataclasses.fields(ModelConfig)
    if option.name not in ("log_std", "observation_clip", "raw_observation_clip")
)
# These belong to the machine or the command at hand, so a saved value is never taken over.
_NOT_INHERITED = ("device", "run_dir", "headless", "profile")


class Start(NamedTuple):
    """The config to train with, and a checkpoint to go on from or to take weights from."""

    config: TrainConfig
    resumed: dict[str, Any] | None = None
    pretrained: dict[str, Any] | None = None


def saved_config(values: Any) -> TrainConfig:
    """Return a run's stored config, as it applies on this machine."""
    config = typed(TrainConfig, values)
    if "keep_checkpoints" not in values:
        # Runs of format version 1 kept every checkpoint, and continuing one must delete none.
        config.keep_checkpoints = None
    if "action_mask" not in values["task"]:
        # Runs of format versions 1 and 2 were trained without their env's mask.
        config.task.action_mask = False
    if config.task.python and os.environ.get(PYTHON_VARIABLE):
        logger.warning(
            "%s overrides the saved task.python=%s.", PYTHON_VARIABLE, config.task.python
        )
        config.task.python = None
    return config


def find_start(given: TrainConfig, named: set[str], folder: RunFolder | None) -> Start:
    """Return what a command trains from. A folder's own checkpoint comes before any other."""
    require(
        given.checkpoint is None or given.finetune is None,
        "checkpoint continues a run, and finetune starts a new one from its weights. Drop one.",
    )
    own = None if folder is None else _own_config(folder, given, named)
    config = own or given
    source = str(folder.path) if folder and folder.latest_checkpoint() else config.checkpoint
    if source is not None:
        path, checkpoint = open_checkpoint(source)
        if own is None:
            saved = saved_config(checkpoint["config"])
            config = _continued(saved, given, named, f"the checkpoint {path}")
        logger.info("Continuing from %s, after iteration %d.", path, checkpoint["iteration"])
        return Start(config, resumed=checkpoint)
    if config.finetune is not None:
        path, checkpoint = open_checkpoint(config.finetune)
        logger.info("Fine-tuning the weights and normalisers of %s.", path)
        saved = saved_config(checkpoint["config"])
        return Start(own or _finetuned(saved, given, named, path), pretrained=checkpoint)
    if own is not None and folder is not None:
        require(
            not folder.best.exists(),
            f"The run in {folder.path} has lost its checkpoints. To go on from the one that is "
            f"left, give checkpoint={folder.best} and a new run_dir.",
        )
    return Start(config)


def starting_point(
    given: TrainConfig, named: set[str], folder: RunFolder | None
) -> tuple[TrainConfig, dict[str, Any] | None]:
    """Return the config and the checkpoint of `find_start`, for callers that never fine-tune."""
    return find_start(given, named, folder)[:2]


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
            f"{first_line(error)}\nChoose another run_dir."
        ) from error


def _continued(saved: TrainConfig, given: TrainConfig, named: set[str], source: str) -> TrainConfig:
    """Return the saved config with the options that the user named, if they may change."""
    remedy = "Drop them to continue it. finetune=PATH starts a new run from its weights."
    return _changed(saved, given, named, _FIXED, f"{source}: {{}}.\n{remedy}")


def _finetuned(saved: TrainConfig, given: TrainConfig, named: set[str], path: Path) -> TrainConfig:
    """Return the saved config, or a named task's preset, with the saved network in either case."""
    if "task" in named:
        model = dataclasses.replace(saved.model, log_std=given.model.log_std)
        task = dataclasses.replace(given.task, frame_stack=saved.task.frame_stack)
        base = dataclasses.replace(given, task=task, model=model, num_blocks=saved.num_blocks)
    else:
        base = dataclasses.replace(saved, checkpoint=None, reset_std=False)
    named = named | {"finetune"}
    if "algo" in named:
        named |= {"num_blocks"} | _set_by(saved.algo.name) | _set_by(given.algo.name)
    source = f"the network in {path}: {{}}.\nDrop them: fine-tuning keeps its layers."
    return _changed(base, given, named, _NETWORK, source)


def _set_by(algo: str) -> set[str]:
    """Return the options that `algo=` sets."""
    files = [config_dir() / group / f"{algo}.yaml" for group in ("algo", "_after_task")]
    presets = [yaml.safe_load(path.read_text()) for path in files if path.is_file()]
    return {name for preset in presets for name in flat_options(preset)}


def _changed(
    base: TrainConfig, given: TrainConfig, named: set[str], fixed: tuple[str, ...], source: str
) -> TrainConfig:
    """Return `base` with the named options. Those that are `fixed` fill the {} in `source`."""
    old = flat_options(dataclasses.asdict(base))
    changes = {
        name: value
        for name, value in flat_options(dataclasses.asdict(given)).items()
        if value != old.get(name) and (name in _NOT_INHERITED or _is_named(name, value, named))
    }
    conflicts = ", ".join(
        f"{name}={value} (it has {old.get(name)})"
        for name, value in changes.items()
        if name.startswith(fixed) and name not in MACHINE_OPTIONS
    )
    require(not conflicts, "These options conflict with " + source.replace("{}", conflicts))
    config = OmegaConf.create(dataclasses.asdict(base))
    for name, value in changes.items():
        OmegaConf.update(config, name, value)
    return typed(TrainConfig, config)


def _is_named(name: str, value: Any, named: set[str]) -> bool:
    """Return whether the command line set an option, itself or by choosing a task or an algo."""
    chosen = {"task.simulator": "task", "task.id": "task", "algo.name": "algo"}.get(name)
    return (chosen in named and value is not None) or any(
        name == key or (key.startswith(OPEN_GROUPS) and name.startswith(f"{key}.")) for key in named
    )
