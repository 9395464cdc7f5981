"""Checks on how options go together, made before anything starts."""

from sapg_torchrl.app.schema import TrainConfig
from sapg_torchrl.blocks import Blocks
from sapg_torchrl.errors import require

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
    idle = [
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
