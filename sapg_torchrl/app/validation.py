"""Checks on how options go together, made before anything starts."""

import logging
from collections.abc import Iterator
from fnmatch import fnmatchcase

from torchrl.envs import EnvBase

from sapg_torchrl.app.schema import ModelConfig, TrainConfig, options
from sapg_torchrl.blocks import Blocks
from sapg_torchrl.envs import hooks
from sapg_torchrl.errors import require
from sapg_torchrl.modules.encoder import is_image
from sapg_torchrl.modules.heads import LOG_STD_RANGE
from sapg_torchrl.specs import EnvSpecs, choices

logger = logging.getLogger(__name__)

Idle = tuple[bool, str, tuple[str, ...]]
"""A condition, its wording, and the options that it makes pointless. A final * is a wildcard."""

_ONE_BLOCK = ("ppo", "a2c", "ippo", "mappo", "sac")
_BORROWING = ("algo.borrowed_ratio", "algo.borrowed_coeff", "algo.max_weight")
_ON_POLICY = (
    *("algo.epochs", "algo.minibatch_size", "algo.lr*", "algo.min_lr", "algo.max_lr", "algo.form"),
    *("algo.target_kl", "algo.stop_kl", "algo.lmbda", "algo.clip_*", "algo.surrogate"),
    *("algo.critic_coeff", "algo.bounds_coeff", "algo.regularization_coeff", "algo.entropy_*"),
    *("algo.normalize_advantage", "algo.bootstrap_clip", "algo.dynamic_bootstrap_clip"),
    *("algo.symmetry", "model.value_bins", "model.normalize_value", "model.separate_critic"),
)


def check_combinations(config: TrainConfig, named: set[str]) -> None:
    """Refuse options that contradict each other, and those the user `named` that would do nothing.

    A preset's value that ends up unused is no mistake, so only named options count for that.
    """
    Blocks(config.num_envs, config.num_blocks)
    for holds, message in _conflicts(config):
        require(not holds, message)
    if not LOG_STD_RANGE[0] <= config.model.log_std <= LOG_STD_RANGE[1]:
        logger.warning(
            "model.log_std=%g is clamped to [%g, %g].", config.model.log_std, *LOG_STD_RANGE
        )
    _refuse_idle([*_idle_in_run(config), *_idle_in_algo(config), *_idle_in_model(config)], named)


def check_against_env(config: TrainConfig, named: set[str], env: EnvBase, specs: EnvSpecs) -> None:
    """Do the same for what depends on the env."""
    name, discrete = config.algo.name, bool(choices(specs.action))
    require(
        name not in ("ippo", "mappo") or hooks.agents(env) > 1,
        f"algo={name} needs an env of several agents, and this one has one. Use algo=ppo.",
    )
    require(
        name != "mappo" or specs.critic_observation is not None,
        "algo=mappo needs a critic that sees the other agents, but it is given only the agent's "
        "own observation. Use algo=ippo, or set "
        + (
            "task.critic_keys=null."
            if config.task.critic_keys == []
            else "task.kwargs.critic=global."
        ),
    )
    if hooks.agents(env) > 1 and config.num_envs % config.num_blocks:
        logger.warning(
            "num_envs=%d is no multiple of num_blocks=%d, so at a block's end one game's agents "
            "follow two policies.",
            *(config.num_envs, config.num_blocks),
        )
    pixels = any(map(is_image, specs.observation.values(True, True)))
    opposed = hooks.optional(env, "set_opponent") is not None
    idle = [
        (discrete, "the action is discrete", ("algo.regularization_coeff", "task.clip_actions")),
        (not (pixels or config.model.cnn), "there is no CNN", ("model.cnn_*",)),
        (not opposed, "the task has no opponent", ("algo.self_play.*",)),
    ]
    _refuse_idle(idle, named)


def _refuse_idle(idle: list[Idle], named: set[str]) -> None:
    for holds, reason, patterns in idle:
        unused = [key for key in named if any(fnmatchcase(key, pattern) for pattern in patterns)]
        require(
            not (holds and unused),
            f"{' and '.join(sorted(unused))} would have no effect, because {reason}. "
            "Drop the one or change the other.",
        )


def _conflicts(config: TrainConfig) -> Iterator[tuple[bool, str]]:
    algo, model, blocks = config.algo, config.model, config.num_blocks
    fewer = config.num_envs // blocks * blocks
    yield (
        algo.name in _ONE_BLOCK and blocks != 1,
        f"algo={algo.name} has one block, but num_blocks={blocks}. Drop one of the two.",
    )
    yield not (model.mlp or model.rnn), "model.mlp=[] leaves no layer. Add one, or model.rnn."
    yield (
        algo.horizon % (algo.sequence_length or 1) != 0 and _recurrent(model),
        f"algo.sequence_length={algo.sequence_length} must divide algo.horizon={algo.horizon}.",
    )
    yield (
        algo.max_weight is not None and algo.form != "paper",
        "algo.max_weight caps a weight that algo.form=reference lacks. "
        "Set algo.max_weight=null or algo.form=paper.",
    )
    yield (
        config.eval.every is not None and config.task.simulator in ("isaacgym", "isaaclab"),
        f"Drop eval.every: it needs a second simulation, and {config.task.simulator} has one a "
        "process. Run sapg play on the checkpoints instead.",
    )
    yield (
        algo.name == "pbt" and config.num_envs % blocks != 0,
        f"algo=pbt gives its {blocks} members equally many envs, so num_envs={config.num_envs} "
        f"must be a multiple of that, such as {fewer} or {fewer + blocks}.",
    )
    used = {
        "algo=pbt": algo.name == "pbt",
        "algo=sac": algo.name == "sac",
        "one block": blocks == 1,
        "model.rnn": _recurrent(model),
        "model.squash": model.squash and algo.name != "sac",
        "an algo other than sac": algo.name != "sac",
        "algo.symmetry": algo.symmetry is not None,
        "algo.entropy_decay": algo.entropy_decay,
        "algo.stop_kl": algo.stop_kl is not None,
        "algo.coupling": algo.coupling.coeff is not None,
        "algo.discriminator": algo.discriminator.weight is not None,
        "algo.evolution": algo.evolution.every is not None,
        "algo.bootstrap_clip": algo.bootstrap_clip is not None,
        "algo.dynamic_bootstrap_clip": algo.dynamic_bootstrap_clip,
        "task=selfplay": config.task.simulator == "selfplay",
        "task.frame_stack": config.task.frame_stack > 1,
    }
    for first, others, reason in _PAIRS:
        for other in others:
            yield (
                used[first] and used[other],
                f"{first} cannot be combined with {other}: {reason}. Drop one of the two.",
            )


_PAIRS = (
    ("one block", ("algo.coupling", "algo.discriminator", "algo.evolution"), "it has no followers"),
    ("algo=pbt", ("algo.coupling", "algo.evolution"), "its members share no network"),
    ("algo=pbt", ("algo.symmetry", "task=selfplay"), "it takes equally many rows of each member"),
    ("algo=pbt", ("algo.stop_kl",), "its members take their steps together"),
    ("algo=pbt", ("algo.entropy_decay",), "it mutates the entropy coefficient"),
    ("algo=sac", ("model.rnn",), "it replays single steps, so use task.frame_stack"),
    ("model.squash", ("an algo other than sac",), "only SAC trains or fine-tunes SAC's policy"),
    ("algo.symmetry", ("model.rnn",), "a recurrent state has no known mirror image"),
    ("algo.bootstrap_clip", ("algo.dynamic_bootstrap_clip",), "each sets the same range"),
    ("task=selfplay", ("task.frame_stack",), "opponents have no stack, so use model.rnn"),
)


def _idle_in_run(config: TrainConfig) -> list[Idle]:
    evaluation = ("eval.episodes", "eval.num_envs", "eval.max_episode_steps", "eval.video*")
    return [
        (config.finetune is None and config.reset_std, "finetune is unset", ("reset_std",)),
        (config.eval.every is None, "eval.every is unset", evaluation),
        (
            config.task.critic_keys == [],
            "task.critic_keys=[], as in algo=ippo",
            ("task.kwargs.critic",),
        ),
        (not config.eval.video, "eval.video=false", ("eval.video_seconds",)),
        (config.logger != "wandb", f"logger={config.logger}", ("wandb.*",)),
    ]


def _idle_in_algo(config: TrainConfig) -> list[Idle]:
    algo, chosen = config.algo, f"algo={config.algo.name}"
    sharing = (*_BORROWING, "algo.aggregation")
    schedule = f"algo.lr_schedule={algo.lr_schedule}"
    idle: list[Idle] = [
        (algo.name == "sac", chosen, _ON_POLICY),
        (algo.name == "sac" and algo.curiosity.weight is None, chosen, ("algo.minibatches",)),
        (algo.name != "sac", chosen, ("algo.sac.*",)),
        (algo.name == "pbt", chosen, sharing),
        (algo.name != "pbt", chosen, ("algo.pbt.*",)),
        (algo.aggregation == "none", "algo.aggregation=none", _BORROWING),
        (algo.target_kl is None, "algo.target_kl=null", ("algo.max_lr",)),
        (algo.lr_schedule != "adaptive", schedule, ("algo.max_lr", "algo.target_kl")),
        (algo.lr_schedule == "constant", schedule, ("algo.min_lr",)),
        (algo.minibatch_size is not None, "algo.minibatch_size is set", ("algo.minibatches",)),
        (algo.surrogate == "unclipped", "algo.surrogate=unclipped", ("algo.clip_epsilon",)),
        (
            config.num_blocks == 1,
            "there is one block (algo=ppo or num_blocks=1)",
            (*sharing, "algo.entropy_scale"),
        ),
    ]
    switches = ("curiosity.weight", "coupling.coeff", "discriminator.weight", "evolution.every")
    for group, switch in (name.split(".") for name in switches):
        values = vars(getattr(algo, group))
        others = tuple(f"algo.{group}.{name}" for name in values if name != switch)
        idle.append((values[switch] is None, f"algo.{group}.{switch} is unset", others))
    return idle


def _idle_in_model(config: TrainConfig) -> list[Idle]:
    model = config.model
    return [
        (not _recurrent(model), "model.rnn is unset", ("model.rnn_*", "algo.sequence_length")),
        (model.rnn_before_mlp, "the RNN comes before the MLP", ("model.rnn_concat_input",)),
        (model.initializer is None, "model.initializer is unset", ("model.initializer_gain",)),
        (model.module is None, "model.module is unset", ("model.module_kwargs*",)),
        (
            not model.normalize_observation,
            "model.normalize_observation=false",
            ("model.observation_clip",),
        ),
        (
            model.value_bins is not None,
            "model.value_bins is set",
            ("model.normalize_value", "algo.clip_value"),
        ),
    ]


def _recurrent(model: ModelConfig) -> bool:
    return bool(model.rnn or model.critic.get("rnn"))


def check_ranks_agree(configs: list[TrainConfig]) -> None:
    """Refuse ranks that were given different options: they were meant as separate runs."""
    for rank, config in enumerate(configs):
        for (name, first, _), (_, own, _) in zip(options(configs[0]), options(config), strict=True):
            require(
                own == first or name in ("device", "run_dir"),
                f"The ranks of a job train one model, but rank 0 has {name}={first} and rank "
                f"{rank} has {own}. For separate runs under one launcher, set WORLD_SIZE=1.",
            )
