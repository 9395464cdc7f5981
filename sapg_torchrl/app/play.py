"""`sapg play`."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from sapg_torchrl.app import build, tasks
from sapg_torchrl.app.gif import GifRecorder
from sapg_torchrl.app.parsing import compose, key_of, typed
from sapg_torchrl.app.resume import saved_config
from sapg_torchrl.app.schema import PlayConfig, TrainConfig
from sapg_torchrl.envs.hooks import close, curriculum, freeze_curriculum, set_curriculum
from sapg_torchrl.envs.seeding import seed_everything
from sapg_torchrl.errors import require
from sapg_torchrl.specs import EnvSpecs
from sapg_torchrl.training import evaluate
from sapg_torchrl.training.checkpoints import load_checkpoint
from sapg_torchrl.training.run_folder import find_checkpoint

logger = logging.getLogger(__name__)

# A command line of `train` with test=True added may hold these, which evaluation has no use for.
_TRAINING_ONLY = {
    "compile",
    "cuda_graphs",
    "logger",
    "max_frames",
    "run_dir",
    "checkpoint_every",
    "algo",
    "precision",
    "num_blocks",
    "profile",
}


def play(arguments: Sequence[str]) -> None:
    """Evaluate a checkpoint, and print the scores as one line of JSON."""
    if "--help" in arguments or "-h" in arguments:
        defaults = OmegaConf.to_yaml(OmegaConf.structured(PlayConfig))
        print(f"usage: sapg play checkpoint=PATH [key=value ...]\n\n{defaults}")
        return
    presets = [word for word in arguments if key_of(word) == "task"]
    overrides = [word for word in arguments if key_of(word) not in {"task", *_TRAINING_ONLY}]
    require(
        "checkpoint" in map(key_of, overrides),
        "Name what to play: checkpoint=PATH, a .pt file or a run folder.",
    )
    path = find_checkpoint(typed(PlayConfig, {"task": {"simulator": ""}}, overrides).checkpoint)
    checkpoint = load_checkpoint(path)
    trained = saved_config(checkpoint["config"])
    for preset in presets:
        task = compose([preset]).task
        require(
            task.simulator == trained.task.simulator and task.id in (None, trained.task.id),
            f"{preset} is not what {path} was trained on: {trained.task.id or trained.task.factory}"
            ". Drop it, as the checkpoint knows its task. task.id=ID plays it on another env.",
        )
    # A few episodes need no workers, and a checkpoint must not choose a cluster to connect to.
    # Physics runs on play's own device, as the training machine's GPU may not exist here.
    kwargs = {name: x for name, x in trained.task.kwargs.items() if name != "sim_device"}
    task = dataclasses.replace(trained.task, workers=0, ray_address=None, kwargs=kwargs)
    config = typed(PlayConfig, {"task": dataclasses.asdict(task)}, overrides)
    require(
        0 <= config.policy < trained.num_blocks,
        f"There is no policy={config.policy}: {path} has policies 0 to {trained.num_blocks - 1}.",
    )
    print(json.dumps(_score(config, trained, checkpoint)))


def _score(
    config: PlayConfig, trained: TrainConfig, checkpoint: dict[str, Any]
) -> dict[str, object]:
    device = build.build_device(config.device)
    recorder = None if config.gif is None else GifRecorder(Path(config.gif), config.gif_seconds)
    specs = EnvSpecs.from_dict(checkpoint["specs"])
    model = build.build_model(dataclasses.replace(trained, precision="fp32"), specs)
    model.load_state_dict(checkpoint["model"])

    seed_everything(config.seed)
    env = tasks.make_env(
        config.task,
        num_envs=config.num_envs or min(trained.num_envs, config.episodes),
        device=device,
        seed=config.seed,
        headless=config.headless,
        render=recorder is not None,
    )
    try:
        tasks.check_specs(specs, tasks.read_specs(config.task, env))
        set_curriculum(env, checkpoint["curriculum"])
        freeze_curriculum(env)
        scores = evaluate(
            env,
            model.to(device),
            episodes=config.episodes,
            policy_id=config.policy,
            max_episode_steps=config.max_episode_steps,
            on_step=None if recorder is None else lambda: recorder.capture(env),
        )
        levels = curriculum(env)
    finally:
        close(env)
    if recorder is not None:
        recorder.save()
        logger.info("Wrote %s.", config.gif)
    return {
        **{name: values.double().mean().item() for name, values in scores.items()},
        **{f"{name}_std": values.std(correction=0).item() for name, values in scores.items()},
        "episodes": config.episodes,
        "policy": config.policy,
        **{f"curriculum/{name}": level for name, level in levels.items()},
    }
