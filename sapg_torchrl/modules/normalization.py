"""Running statistics that live inside the model."""

import torch
from torch import Tensor, nn

from sapg_torchrl.ranks import ALONE, Ranks
from sapg_torchrl.rows import finite_rows

_EPSILON = 1e-5
_NO_VARIANCE = 1e-8
_REACH = 100.0
# Fewer rows than this cannot tell an outlier.
_ENOUGH_ROWS = 32
# Sums of squares up to this stay within float32.
_LARGEST = 1e15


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
        self._maybe_empty = True

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.shift) / self.scale

    def denormalize(self, x: Tensor) -> Tensor:
        """Undo `forward`."""
        return x * self.scale + self.shift

    @property
    def dormant(self) -> Tensor:
        """`[size]`: the features that have all but stood still so far."""
        return (self.variance < _NO_VARIANCE) & (self.count > 1)

    @torch.no_grad()
    def update(self, x: Tensor, valid: Tensor, ranks: Ranks = ALONE) -> None:
        """Merge in the rows of `x` (`[..., size]`) where `valid` (`[...]`) is set, of all `ranks`.

        Rows that are not finite are left out. A number counts as at most 100 stds (or 100, if that
        is more) from the mean, or one wild row would flatten its feature for good. A lasting
        change of that size takes a few updates to follow.
        """
        count, mean, variance = self._moments(x, valid, ranks)
        self._maybe_empty = False
        share = count / (self.count + count).clamp_min(1)
        shift = mean - self.mean
        self.variance += share * (variance - self.variance + (1 - share) * shift.square())
        self.mean += share * shift
        self.count += count
        self._refresh()

    @torch.no_grad()
    def guess(self, x: Tensor, valid: Tensor | None = None, ranks: Ranks = ALONE) -> None:
        """Take provisional statistics from `x`, which the first `update` replaces.

        The variance is at least 1, since start states vary far less than later ones.
        """
        if valid is None:
            valid = x.new_ones(x.shape[:-1], dtype=torch.bool)
        _, mean, variance = self._moments(x, valid, ranks)
        self.mean.copy_(torch.where(self.count > 0, self.mean, mean))
        self.variance.copy_(torch.where(self.count > 0, self.variance, variance.clamp_min(1)))
        self._refresh()

    def _moments(self, x: Tensor, valid: Tensor, ranks: Ranks) -> tuple[Tensor, Tensor, Tensor]:
        """Return the count, mean and variance of the usable rows."""
        x = x.reshape(-1, x.shape[-1]) - self.shift
        unused = ~(valid.reshape(-1, 1) & finite_rows([x]))
        x = x.clamp_(*self._limits(x, unused)).masked_fill_(unused, 0.0)
        sums = ranks.sum_(torch.cat([x.sum(0).double(), (~unused).sum(0).double()]))
        count, mean = sums[-1], sums[:-1] / sums[-1].clamp_min(1)
        rough = mean.to(x.dtype)
        x = x.sub_(rough).masked_fill_(unused, 0.0)
        # The second pass also measures the first one's rounding, so a constant has no variance.
        sums = ranks.sum_(torch.stack([x.sum(0), x.square_().sum(0)]).double())
        error, square = sums / count.clamp_min(1)
        return count, self.shift.double() + rough + error, (square - error.square()).clamp_min(0)

    def _limits(self, x: Tensor, unused: Tensor) -> tuple[Tensor, Tensor]:
        """Return the range beyond which the centred rows `x` count as outliers."""
        middle, spread, rows = torch.zeros_like(self.shift), self.scale, self.count
        if self._maybe_empty:
            # With no statistics yet, the median and the typical distance from it stand in.
            sample, known = x.masked_fill(unused, torch.nan), self.count >= _ENOUGH_ROWS
            median = sample.nanmedian(0).values.nan_to_num()
            typical = (sample - median).abs().nanmedian(0).values.nan_to_num()
            middle = torch.where(known, middle, median)
            spread = torch.where(known, spread, 1.5 * typical)
            rows = rows.maximum((~unused).sum())
        reach = torch.where(rows >= _ENOUGH_ROWS, _REACH * spread.clamp_min(1), torch.inf)
        low, high = ((middle + side).clamp(-_LARGEST, _LARGEST) for side in (-reach, reach))
        return low, high

    def _refresh(self) -> None:
        self.shift.copy_(self.mean)
        self.scale.copy_((self.variance + _EPSILON).sqrt())
