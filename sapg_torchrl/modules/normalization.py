"""Running statistics that live inside the model."""

import torch
from torch import Tensor, nn

_EPSILON = 1e-5


class RunningNorm(nn.Module):
    """Standardises `[..., size]` by the mean and variance of all rows given to `update`.

    Calling it never changes the statistics. Unlike TorchRL's `RunningMeanStd` it takes a mask
    and keeps float64, in which one more batch still counts after 1e10 frames.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    @property
    def scale(self) -> Tensor:
        """The standard deviation, kept away from zero."""
        return (self.variance.float() + _EPSILON).sqrt()

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean.float()) / self.scale

    def denormalize(self, x: Tensor) -> Tensor:
        """Undo `forward`."""
        return x * self.scale + self.mean.float()

    @torch.no_grad()
    def update(self, x: Tensor, valid: Tensor) -> None:
        """Merge in the rows of `x` (`[..., size]`) where `valid` (`[...]`) is set."""
        count, mean, variance = _moments(x, valid)
        share = count / (self.count + count).clamp_min(1)
        shift = mean - self.mean
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())
        self.mean += share * shift
        self.count += count

    @torch.no_grad()
    def guess(self, x: Tensor) -> None:
        """Take provisional statistics from `x`, which the first `update` replaces.

        The variance is at least 1, since start states vary far less than later ones.
        """
        _, mean, variance = _moments(x, x.isfinite().all(-1))
        self.mean.copy_(torch.where(self.count > 0, self.mean, mean))
        self.variance.copy_(torch.where(self.count > 0, self.variance, variance.clamp_min(1)))


def _moments(x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x, valid = x.reshape(-1, x.shape[-1]), valid.reshape(-1, 1)
    count = valid.sum().double()
    mean = torch.where(valid, x, 0.0).sum(0) / count.clamp_min(1)
    variance = torch.where(valid, x - mean.to(x.dtype), 0.0).square_().sum(0) / count.clamp_min(1)
    return count, mean, variance
