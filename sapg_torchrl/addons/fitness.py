"""Ranking the policies, each on its own envs."""

import torch
from torch import Tensor

from sapg_torchrl.collectors import BlockCollector
from sapg_torchrl.collectors.episodes import SCORED_ENVS


def fitness(collector: BlockCollector) -> Tensor:
    """Return each policy's score `[M]` over all ranks, or NaN until it has finished an episode.

    That is the task's unshaped objective, the successes, once any policy has one. Until then, and
    where the env counts none, it is the return.
    """
    totals = collector.ranks.sum_(collector.episodes.totals())
    returns, _, successes = (totals[:, :SCORED_ENVS] / totals[:, SCORED_ENVS, None]).float().T
    return torch.where((successes > 0).any(), successes, returns)


def ranking(scores: Tensor) -> Tensor:
    """Return the policies from the best to the worst. Ties go to the earlier."""
    return scores.nan_to_num(-torch.inf).argsort(descending=True, stable=True)


def is_due(iteration: int, every: int, after: int) -> bool:
    """Return whether a selection follows this iteration."""
    return iteration >= after and (iteration - after) % every == 0
