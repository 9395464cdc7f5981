"""Checks on how options go together, made before anything starts."""

import logging

from sapg_torchrl.app.schema import TrainConfig, options
from sapg_torchrl.blocks import Blocks
from sapg_torchrl.errors import require
from sapg_torchrl.modules.heads import LOG_STD_RANGE

logger = logging.getLogger(__name__)

_BORROWING = {"algo.borrowed_ratio", "algo.borrowed_coeff", "algo.max_weight"}


def check_combinations(config: TrainConfig, named: set[str]) -> None:
    """Refuse options that contradict each other, and those the user `named` that would do nothing.

    A preset's value that ends up unused is no mistake, so only named options count for that.
    """
    algo, model = config.algo, config.model
    require(
        algo.name != "ppo" or config.num_blocks == 1,
        f"algo=ppo has one block, but num_blocks={config.num_blocks}. Drop one of the two.",
    )
    Blocks(config.num_envs, config.num_blocks)
    require(bool(model.mlp or model.rnn), "model.mlp=[] leaves no layer. Add one, or model.rnn.")
    require(
        algo.horizon % (algo.sequence_length or 1) == 0 or model.rnn is None,
        f"algo.sequence_length={algo.sequence_length} must divide algo.horizon={algo.horizon}.",
    )
    require(
        algo.max_weight is None or algo.form == "paper",
        "algo.max_weight caps a weight that algo.form=reference lacks. "
        "Set algo.max_weight=null or algo.form=paper.",
    )
    require(
        config.eval.every is None or config.task.simulator not in ("isaacgym", "isaaclab"),
        f"Drop eval.every: it needs a second simulation, and {config.task.simulator} has one a "
        "process. Run sapg play on the checkpoints instead.",
    )
    if not LOG_STD_RANGE[0] <= model.log_std <= LOG_STD_RANGE[1]:
        logger.warning("model.log_std=%g is clamped to [%g, %g].", model.log_std, *LOG_STD_RANGE)
    idle = [
        (config.finetune is None and config.reset_std, "finetune is unset", {"reset_std"}),
        (
            config.eval.every is None,
            "eval.every is unset",
            {key for key in named if key.startswith("eval.")} - {"eval.every"},
        ),
        (not config.eval.video, "eval.video=false", {"eval.video_seconds"}),
        (model.rnn is None, "model.rnn is unset", {"model.rnn_units", "algo.sequence_length"}),
        (algo.aggregation == "none", "algo.aggregation=none", _BORROWING),
        (
            not model.normalize_observation,
            "model.normalize_observation=false",
            {"model.observation_clip"},
        ),
        (algo.target_kl is None, "algo.target_kl=null", {"algo.max_lr"}),
        (
            config.num_blocks == 1,
            "there is one block (algo=ppo or num_blocks=1)",
            {*_BORROWING, "algo.aggregation", "algo.entropy_scale"},
        ),
        (
            config.logger != "wandb",
            f"logger={config.logger}",
            {key for key in named if key.startswith("wandb.")},
        ),
    ]
    for holds, reason, unused in idle:
        require(
            not (holds and named & unused),
            f"{' and '.join(sorted(named & unused))} would have no effect, because {reason}. "
            "Drop the one or change the other.",
        )


def check_ranks_agree(configs: list[TrainConfig]) -> None:
    """Refuse ranks that were given different options: they were meant as separate runs."""
    for rank, config in enumerate(configs):
        for (name, first, _), (_, own, _) in zip(options(configs[0]), options(config), strict=True):
            require(
                own == first or name in ("device", "run_dir"),
                f"The ranks of a job train one model, but rank 0 has {name}={first} and rank "
                f"{rank} has {own}. For separate runs under one launcher, set WORLD_SIZE=1.",
            )
