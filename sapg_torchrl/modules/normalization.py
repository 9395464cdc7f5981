"""Running statistics that live inside the model."""

import torch
from torch import Tensor, nn

_EPSILON = 1e-5


class RunningNorm(nn.Module):
    """Standardises `[..., size]` by the mean and variance of all rows given to `update`.

    Calling it never changes the statistics. Unlike TorchRL's `RunningMeanStd` it takes a mask
    and keeps float64, in which one more batch still counts after 1e10 frames.

    Attributes:
        shift: The mean in float32.
        scale: The std in float32, kept away from zero. Compiled code would derive these two
            again for every row.
    """

    mean: Tensor
    variance: Tensor
    count: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.shift) / self.scale

    def denormalize(self, x: Tensor) -> Tensor:
        """Undo `forward`."""
        return x * self.scale + self.shift

    @torch.no_grad()
    def update(self, x: Tensor, valid: Tensor) -> None:
        """Merge in the rows of `x` (`[..., size]`) where `valid` (`[...]`) is set."""
        count, mean, variance = _moments(x, valid)
        share = count / (self.count + count).clamp_min(1)
        shift = mean - self.mean
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())
        self.mean += share * shift
        self.count += count
        self._refresh()

    @torch.no_grad()
    def guess(self, x: Tensor) -> None:
        """Take provisional statistics from `x`, which the first `update` replaces.

        The variance is at least 1, since start states vary far less than later ones.
        """
        _, mean, variance = _moments(x, x.isfinite().all(-1))
        self.mean.copy_(torch.where(self.count > 0, self.mean, mean))
        self.variance.copy_(torch.where(self.count > 0, self.variance, variance.clamp_min(1)))
        self._refresh()

    def _refresh(self) -> None:
        self.shift.copy_(self.mean)
        self.scale.copy_((self.variance + _EPSILON).sqrt())


def _moments(x: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x, valid = x.reshape(-1, x.shape[-1]), valid.reshape(-1, 1)
    count = valid.sum().double()
    mean = torch.where(valid, x, 0.0).sum(0) / count.clamp_min(1)
    variance = torch.where(valid, x - mean.to(x.dtype), 0.0).square_().sum(0) / count.clamp_min(1)
    return count, mean, variance
