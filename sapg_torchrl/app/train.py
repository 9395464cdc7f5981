"""`sapg train`."""

import contextlib
import dataclasses
import logging
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from sapg_torchrl.app import build, dashboards, process, tasks
from sapg_torchrl.app.resume import starting_point
from sapg_torchrl.app.schema import TrainConfig
from sapg_torchrl.app.tracing import tracing
from sapg_torchrl.app.validation import check_combinations
from sapg_torchrl.envs import hooks
from sapg_torchrl.envs.seeding import seed_everything
from sapg_torchrl.errors import UsageError
from sapg_torchrl.specs import EnvSpecs
from sapg_torchrl.training import Trainer
from sapg_torchrl.training.checkpoints import save_checkpoint
from sapg_torchrl.training.run_folder import RunFolder

logger = logging.getLogger(__name__)


def train(given: TrainConfig, named: set[str]) -> None:
    """Start or continue a run. `named` has the options that the command line set."""
    with contextlib.ExitStack() as stack:
        folder = None if given.run_dir is None else RunFolder(given.run_dir)
        if folder is not None:
            stack.enter_context(folder.writing())
        config, checkpoint = starting_point(given, named, folder)
        check_combinations(config, named)
        dashboards.check_installed(config)
        if checkpoint is not None and checkpoint["collector"]["frames"] >= config.max_frames:
            frames = checkpoint["collector"]["frames"]
            logger.info("The run already has %d frames. Raise max_frames to go on.", frames)
            return

        stack.enter_context(process.explaining_lack_of_memory(config))
        trainer = _start(config, checkpoint, stack)
        if folder is None:
            folder = RunFolder.new(Path("runs"), config.task.id or config.task.simulator)
            stack.enter_context(folder.writing())
        _run(trainer, dataclasses.replace(config, run_dir=str(folder.path)), folder)


def _start(
    config: TrainConfig, checkpoint: dict[str, Any] | None, stack: contextlib.ExitStack
) -> Trainer:
    device = build.build_device(config.device)
    process.set_up(device, config.precision)
    # A continued run must not replay the random numbers that it began with.
    seed = (config.seed + 1_000_003 * (checkpoint["iteration"] if checkpoint else 0)) % 2**32
    seed_everything(seed)
    env = tasks.make_env(
        config.task,
        num_envs=config.num_envs,
        device=device,
        seed=seed,
        compile_step=config.compile,
        headless=config.headless,
    )
    stack.callback(hooks.close, env)
    specs = tasks.read_specs(config.task, env)
    trainer = build.build_trainer(config, env, build.build_model(config, specs).to(device))
    if checkpoint is not None:
        tasks.check_specs(EnvSpecs.from_dict(checkpoint["specs"]), specs)
        trainer.load_state_dict(checkpoint)
    return trainer


def _run(trainer: Trainer, config: TrainConfig, folder: RunFolder) -> None:
    collector = trainer.collector
    description = {"config": dataclasses.asdict(config), "specs": trainer.model.specs.to_dict()}

    def save() -> None:
        path = folder.checkpoint_path(trainer.iteration)
        if not path.exists():
            save_checkpoint(path, description | trainer.state_dict())

    folder.begin(OmegaConf.to_yaml(description["config"]), trainer.iteration)
    logger.info(
        "Training %s on %s: num_envs=%d, num_blocks=%d, device=%s. The run is in %s.",
        *(config.algo.name, config.task.id or config.task.factory),
        *(config.num_envs, config.num_blocks, collector.device, folder.path),
    )
    logger.info("The policy reads %s.", trainer.model.specs.sizes()["observation"])
    if config.compile:
        logger.info("The first iteration compiles, which can take a minute or two.")
    with (
        dashboards.dashboard(config, folder, collector.frames) as dashboard,
        dashboards.progress_bar(collector.frames, collector.total_frames) as bar,
        tracing(folder.path / "trace.json", collector, enabled=config.profile) as trace,
    ):
        try:
            for metrics in trainer:
                folder.log(metrics)
                if trainer.iteration % config.checkpoint_every == 0 or collector.finished:
                    save()
                dashboard(metrics)
                bar(metrics)
                trace()
        except UsageError:
            # The simulator failed in a rollout, so the last iteration's state is still whole.
            if trainer.iteration > 0:
                save()
            raise
    logger.info("Done. To evaluate the leader: sapg play checkpoint=%s", folder.path)
