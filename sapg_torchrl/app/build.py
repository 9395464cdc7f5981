"""From a config to the library's objects."""

import dataclasses

import torch
from torchrl.envs import EnvBase

from sapg_torchrl.app.schema import AlgoConfig, TrainConfig
from sapg_torchrl.collectors import BlockCollector
from sapg_torchrl.errors import UsageError, require
from sapg_torchrl.modules import ActorCritic
from sapg_torchrl.objectives import Aggregation, LeaderFollower, NoBorrowing, SAPGLoss, Symmetric
from sapg_torchrl.objectives.forms import FORMS
from sapg_torchrl.ranks import ALONE, Ranks
from sapg_torchrl.specs import EnvSpecs
from sapg_torchrl.training import AdaptiveRate, Learner, Trainer

# Compilation unrolls a sequence, and takes longer with each step.
_LONGEST_DEFAULT_SEQUENCE = 16


def build_device(name: str, local_rank: int = 0) -> torch.device:
    """Return the device, with its index. "auto" is the GPU if there is one, a rank its own."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UsageError(f"device must be auto, cpu, cuda or cuda:N, not {name!r}.") from error
    if device.type == "cpu":
        return torch.device("cpu")
    require(device.type == "cuda", f"device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    require(
        (device.index or 0) < torch.cuda.device_count(),
        f"device={name}, but PyTorch sees {torch.cuda.device_count()} GPUs. Use device=cpu, or "
        "check the driver and that PyTorch is a CUDA build.",
    )
    # A scheduler may show each rank its own GPU alone.
    own = local_rank % torch.cuda.device_count()
    return torch.device("cuda", own if device.index is None else device.index)


def build_model(config: TrainConfig, specs: EnvSpecs) -> ActorCritic:
    """Return a new model on the CPU."""
    return ActorCritic(
        specs,
        num_policies=config.num_blocks,
        precision="bf16" if config.precision == "bf16" else "fp32",
        **dataclasses.asdict(config.model),
    )


def build_trainer(
    config: TrainConfig, env: EnvBase, model: ActorCritic, ranks: Ranks = ALONE
) -> Trainer:
    """Return the trainer of `model` on `env`."""
    algo = config.algo
    collector = BlockCollector(
        env,
        model,
        frames_per_batch=config.num_envs * algo.horizon,
        total_frames=max(int(config.max_frames), 1),
        compile_step=config.compile,
        cuda_graphs=config.cuda_graphs,
        return_same_td=True,
        ranks=ranks,
    )
    learner = Learner(
        _loss(algo, model),
        lr=algo.lr,
        epochs=algo.epochs,
        minibatches=algo.minibatches,
        schedule=AdaptiveRate(algo.target_kl, max_lr=algo.max_lr) if algo.target_kl else None,
        max_grad_norm=algo.max_grad_norm,
        compile_update=config.compile,
        cuda_graphs=config.cuda_graphs,
        ranks=ranks,
    )
    return Trainer(model, collector, learner)


def _loss(algo: AlgoConfig, model: ActorCritic) -> SAPGLoss:
    bonuses = FORMS[algo.form].entropy_coefficients(algo.entropy_scale, model.num_policies)
    lengths = [n for n in range(1, _LONGEST_DEFAULT_SEQUENCE + 1) if algo.horizon % n == 0]
    # A horizon with no fair divisor stays whole: short sequences would leave nothing to remember.
    default_length = lengths[-1] if lengths[-1] >= _LONGEST_DEFAULT_SEQUENCE / 2 else algo.horizon
    return SAPGLoss(
        model,
        aggregation=_aggregation(algo),
        form=algo.form,
        clip_epsilon=algo.clip_epsilon,
        borrowed_coeff=algo.borrowed_coeff,
        max_weight=algo.max_weight,
        entropy_coeff=[algo.entropy_coeff + bonus for bonus in bonuses],
        critic_coeff=algo.critic_coeff,
        clip_value=algo.clip_value,
        bounds_coeff=algo.bounds_coeff,
        gamma=algo.gamma,
        lmbda=algo.lmbda,
        reward_scale=algo.reward_scale,
        bootstrap_timeouts=algo.bootstrap_timeouts,
        normalize_advantage=algo.normalize_advantage,
        sequence_length=algo.sequence_length or default_length,
    )


def _aggregation(algo: AlgoConfig) -> Aggregation:
    if algo.aggregation == "none":
        return NoBorrowing()
    scheme = Symmetric if algo.aggregation == "symmetric" else LeaderFollower
    return scheme(algo.borrowed_ratio, whole_blocks=FORMS[algo.form].whole_blocks)
