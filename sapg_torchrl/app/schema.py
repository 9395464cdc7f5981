"""Every option, with its type, default and allowed values. docs/options.md explains them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from omegaconf import MISSING

from sapg_torchrl.errors import require

Rule = tuple[Callable[[Any], bool], str]

POSITIVE: Rule = (lambda x: 0 < x < math.inf, "a positive number")
NOT_NEGATIVE: Rule = (lambda x: 0 <= x < math.inf, "zero or a positive number")
FINITE: Rule = (math.isfinite, "a finite number")
FRACTION: Rule = (lambda x: 0 <= x <= 1, "between 0 and 1")
SEED: Rule = (lambda x: 0 <= x < 2**32, "between 0 and 2^32 - 1")

PLAY_SEED = 1_000_000


def _one_of(*choices: str) -> Rule:
    return (lambda x: x in choices, f"one of {', '.join(choices)}")


def _option(default: Any, rule: Rule) -> Any:
    return field(default=default, metadata={"rule": rule})


@dataclass
class TaskConfig:
    """Which env to build."""

    simulator: str = MISSING
    id: str | None = None
    factory: str | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)
    observation_keys: list[str] | None = None
    critic_keys: list[str] | None = None
    python: str | None = None
    workers: int = _option(0, NOT_NEGATIVE)
    ray_address: str | None = None


@dataclass
class AlgoConfig:
    """The loss and its optimisation."""

    name: str = "sapg"
    horizon: int = _option(16, POSITIVE)
    epochs: int = _option(4, POSITIVE)
    minibatches: int = _option(4, POSITIVE)
    sequence_length: int | None = _option(None, POSITIVE)
    lr: float = _option(3e-4, NOT_NEGATIVE)
    target_kl: float | None = _option(0.016, POSITIVE)
    max_lr: float = _option(1e-2, POSITIVE)
    max_grad_norm: float = _option(1.0, POSITIVE)
    gamma: float = _option(0.99, FRACTION)
    lmbda: float = _option(0.95, FRACTION)
    reward_scale: float = _option(1.0, POSITIVE)
    bootstrap_timeouts: bool = True
    normalize_advantage: bool = True
    clip_epsilon: float = _option(0.2, POSITIVE)
    clip_value: float | None = _option(0.2, POSITIVE)
    critic_coeff: float = _option(2.0, NOT_NEGATIVE)
    bounds_coeff: float = _option(1e-4, NOT_NEGATIVE)
    entropy_coeff: float = _option(0.0, NOT_NEGATIVE)
    entropy_scale: float = _option(0.0, NOT_NEGATIVE)
    form: str = _option("reference", _one_of("paper", "reference"))
    aggregation: str = _option("leader_follower", _one_of("leader_follower", "symmetric", "none"))
    borrowed_ratio: float = _option(1.0, (lambda x: x >= 0, "zero, a positive number or inf"))
    borrowed_coeff: float = _option(1.0, NOT_NEGATIVE)
    max_weight: float | None = _option(None, POSITIVE)


@dataclass
class ModelConfig:
    """The arguments of `ActorCritic`."""

    mlp: list[int] = field(
        default_factory=lambda: [128, 128],
        metadata={"rule": (lambda x: all(width >= 1 for width in x), "a list of positive widths")},
    )
    rnn: str | None = _option(None, (lambda x: x in ("lstm", "gru"), "one of lstm, gru or null"))
    rnn_units: int = _option(256, POSITIVE)
    vector_size: int = _option(32, POSITIVE)
    log_std: float = _option(0.0, FINITE)
    separate_critic: bool = False
    normalize_observation: bool = True
    observation_clip: float = _option(5.0, POSITIVE)
    normalize_value: bool = True


@dataclass
class WandbConfig:
    """Where `logger=wandb` logs."""

    project: str = "sapg"
    entity: str | None = None
    group: str | None = None
    mode: str | None = _option(None, _one_of("online", "offline"))


@dataclass
class EvalConfig:
    """Scoring and filming the leader during training."""

    every: int | None = _option(None, POSITIVE)
    episodes: int = _option(100, POSITIVE)
    num_envs: int | None = _option(None, POSITIVE)
    max_episode_steps: int = _option(200_000, POSITIVE)
    video: bool = False
    video_seconds: float = _option(10.0, POSITIVE)


@dataclass
class TrainConfig:
    """The options of `sapg train`."""

    task: TaskConfig = field(default_factory=TaskConfig)
    algo: AlgoConfig = field(default_factory=AlgoConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    num_envs: int = _option(1536, POSITIVE)
    num_blocks: int = _option(6, POSITIVE)
    seed: int = _option(0, SEED)
    # A float, so that 2e10 can be typed.
    max_frames: float = _option(1e7, POSITIVE)
    device: str = "auto"
    precision: str = _option("fp32", _one_of("fp32", "tf32", "bf16"))
    compile: bool = True
    cuda_graphs: bool = True
    profile: bool = False
    headless: bool = True
    run_dir: str | None = None
    checkpoint: str | None = None
    checkpoint_every: int = _option(100, POSITIVE)
    logger: str = _option("none", _one_of("none", "wandb", "tensorboard"))
    wandb: WandbConfig = field(default_factory=WandbConfig)
    keep_checkpoints: int | None = _option(5, POSITIVE)
    finetune: str | None = None
    reset_std: bool = False
    eval: EvalConfig = field(default_factory=EvalConfig)


@dataclass
class PlayConfig:
    """The options of `sapg play`. `task` starts as the checkpoint has it."""

    checkpoint: str = MISSING
    task: TaskConfig = field(default_factory=TaskConfig)
    num_envs: int | None = _option(None, POSITIVE)
    episodes: int = _option(100, POSITIVE)
    policy: int = 0
    seed: int = _option(PLAY_SEED, SEED)
    max_episode_steps: int = _option(200_000, POSITIVE)
    device: str = "auto"
    headless: bool = True
    gif: str | None = None
    gif_seconds: float = _option(15.0, POSITIVE)


@dataclass
class ExportConfig:
    """The options of `sapg export`."""

    checkpoint: str = MISSING
    out: str = "policy.onnx"
    policy: int = 0
    tolerance: float = _option(1e-5, POSITIVE)


def options(config: Any, prefix: str = "") -> Iterator[tuple[str, Any, Rule | None]]:
    """Yield the dotted name, the value and the rule of each option in a config."""
    for entry in fields(config):
        value = getattr(config, entry.name)
        if is_dataclass(value):
            yield from options(value, f"{prefix}{entry.name}.")
        else:
            yield prefix + entry.name, value, entry.metadata.get("rule")


def check_values(config: Any) -> None:
    """Refuse a value that breaks its option's rule."""
    for name, value, rule in options(config):
        if rule is not None and value is not None:
            require(rule[0](value), f"{name} must be {rule[1]}, not {value!r}.")
