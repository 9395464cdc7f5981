"""Scoring a policy."""

from collections.abc import Callable

import torch
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.envs import EnvBase, ExplorationType

from sapg_torchrl.collectors import BlockCollector
from sapg_torchrl.errors import UsageError, require


def evaluate(
    env: EnvBase,
    policy: TensorDictModuleBase,
    *,
    episodes: int,
    policy_id: int = 0,
    max_episode_steps: int = 200_000,
    on_step: Callable[[], None] | None = None,
) -> dict[str, Tensor]:
    """Play one policy deterministically, from a reset.

    Each env is given its share of the episodes beforehand. Taking the first ones to finish would
    favour short episodes.

    Args:
        env: A batched env.
        policy: The model.
        episodes: How many episodes to score.
        policy_id: Which of the model's policies drives all the envs.
        max_episode_steps: An episode that lasts longer is an error, where it would be a hang.
        on_step: Called after each step, for instance to draw.

    Returns:
        "return", "length" and, if the env counts them, "successes", each `[episodes]`.
    """
    require(episodes >= 1, f"episodes must be at least 1, not {episodes}.")
    num_envs = env.batch_size.numel()
    collector = BlockCollector(
        env,
        policy,
        frames_per_batch=num_envs,
        only_policy=policy_id,
        exploration_type=ExplorationType.DETERMINISTIC,
        return_same_td=True,
    )
    stats = collector.episodes
    share = (episodes - torch.arange(num_envs, device=collector.device) - 1) // num_envs + 1
    scored = []
    while (owing := stats.finished.squeeze(1) < share).any():
        if stats.running[owing, 1].max() >= max_episode_steps:
            raise UsageError(
                f"An episode has not ended after {max_episode_steps} steps. Give the env a time "
                "limit, or raise max_episode_steps."
            )
        done = collector.rollout()["next", "done"].view(-1)
        if (owing & done).any():
            scored.append(stats.latest[owing & done])
        if on_step is not None:
            on_step()
    collector.guard.warn(" of the evaluation")
    return dict(zip(stats.fields, torch.cat(scored).cpu().T, strict=False))


def summarize(scores: dict[str, Tensor]) -> dict[str, float]:
    """Return the mean and the "_std" of each of `evaluate`'s scores, and the "episodes"."""
    return {
        **{name: x.double().mean().item() for name, x in scores.items()},
        **{f"{name}_std": x.double().std(correction=0).item() for name, x in scores.items()},
        "episodes": len(scores["return"]),
    }
