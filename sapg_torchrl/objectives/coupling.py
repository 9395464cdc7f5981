"""CPO's term, which keeps the followers near the leader (arXiv 2603.01741)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from sapg_torchrl.blocks import Blocks
from sapg_torchrl.errors import require


@dataclass(frozen=True)
class Coupling:
    """Each follower imitates the leader's actions, the more the better they are in its own view.

    Attributes:
        coeff: The term's weight, beta.
        temperature: Lambda, in standard deviations of the advantage.
        max_weight: The cap on exp(A / lambda).
    """

    coeff: float = 0.001
    temperature: float = 0.2
    max_weight: float = 100.0

    def __post_init__(self) -> None:
        require(
            self.coeff >= 0 and self.temperature > 0 and self.max_weight > 0,
            f"A coupling's coeff cannot be negative, and the others must be positive: {self}.",
        )

    def draw(self, blocks: Blocks, per_env: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Return all the leader's samples once for each follower, as `Aggregation.draw` does."""
        count = blocks.size(0) * per_env
        numbers = torch.arange(count * (blocks.num_blocks - 1), device=device)
        return numbers % count, 1 + numbers // count

    def loss(self, log_prob: Tensor, advantage: Tensor) -> Tensor:
        """Return -beta min(exp(A / lambda), cap) log pi, row by row."""
        weight = (advantage / self.temperature).clamp_max(math.log(self.max_weight)).exp()
        return -self.coeff * weight * log_prob
