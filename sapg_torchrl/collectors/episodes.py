"""Episode statistics, kept on the device."""

import torch
from torch import Tensor, nn

from sapg_torchrl.blocks import membership

FIELDS = ("return", "length", "successes")

SCORED_ENVS, EPISODES, ENVS = 3, 4, 5
"""The columns of `EpisodeStats.totals` that follow those of `FIELDS`."""


class EpisodeStats(nn.Module):
    """Tracks each env's running episode and its latest finished one.

    A policy's figure is the mean over its envs of their latest finished episodes. A window of
    recent episodes would instead favour short ones, which end more often.

    Args:
        policy_id: The policy of each env, `[N]`.
        num_policies: The number of policies.
        counts_successes: Whether the env reports successes.

    Attributes:
        running: `[N, 2]`, the return and length so far.
        latest: `[N, 3]`, the return, length and successes of the latest finished episode.
        finished: `[N, 1]`, the number of finished episodes.
        timeouts: `[N, 2]`, the time-outs with and without their final observation.
    """

    member: Tensor
    running: Tensor
    latest: Tensor
    finished: Tensor
    timeouts: Tensor

    def __init__(self, policy_id: Tensor, num_policies: int, *, counts_successes: bool) -> None:
        super().__init__()
        self.fields = FIELDS if counts_successes else FIELDS[:2]
        size = len(policy_id)
        self.register_buffer("member", membership(policy_id, num_policies), persistent=False)
        self.register_buffer("running", self.member.new_zeros(size, 2))
        self.register_buffer("latest", self.member.new_zeros(size, 3))
        self.register_buffer("finished", policy_id.new_zeros(size, 1))
        self.register_buffer("timeouts", policy_id.new_zeros(size, 2))

    def update(
        self,
        *,
        reward: Tensor,
        done: Tensor,
        terminated: Tensor,
        valid: Tensor,
        final_lost: Tensor,
        successes: Tensor | None,
    ) -> None:
        """Count one step of every env. All arguments are `[N, 1]`."""
        step = torch.cat([reward, torch.ones_like(reward)], -1).float()
        # Finite rewards can add up to infinity.
        running = (self.running + torch.where(valid, step, 0.0)).nan_to_num()
        successes = torch.zeros_like(reward) if successes is None else successes.view_as(reward)
        episode = torch.cat([running, successes.float().nan_to_num(0.0, 0.0, 0.0)], -1)
        self.latest.copy_(torch.where(done, episode, self.latest))
        self.running.copy_(torch.where(done, 0.0, running))
        self.finished.add_(done)
        self.timeouts.add_(done & ~terminated & torch.cat([~final_lost, final_lost], -1))

    def totals(self) -> Tensor:
        """Return `[M, 6]`, sums over each policy's envs that can be added up over ranks."""
        columns = [self.latest, self.finished > 0, self.finished, torch.ones_like(self.finished)]
        return self.member.double().T @ torch.cat([column.double() for column in columns], -1)

    def summary(self, totals: Tensor | None = None) -> list[dict[str, float | None]]:
        """Return each policy's means, None until it has one, and its count of "episodes".

        This reads from the device, once. `totals` stands in for this object's own.
        """
        return [
            {
                **{name: row[k] / envs if envs else None for k, name in enumerate(self.fields)},
                "episodes": int(episodes),
            }
            for *row, envs, episodes, _ in (self.totals() if totals is None else totals).tolist()
        ]
