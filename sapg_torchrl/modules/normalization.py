"""Running statistics that live inside the model."""

from typing import Any

import torch
from torch import Tensor, nn

from sapg_torchrl.ranks import ALONE, Ranks
from sapg_torchrl.rows import finite_rows

_EPSILON = 1e-5
_NO_VARIANCE = 1e-8
# No number counts as farther from the mean than this many stds, or this much if that is more.
_REACH = 100.0
# An outlier is this many stds from the mean, and farther than a flag or a cosine can be.
_OUTLIER_STDS = 20.0
_OUTLIER_DISTANCE = 2.0
# It counts as this many stds. A share of outliers under 1 / 5^2 then cannot make the std diverge.
_OUTLIER_COUNTS_AS = 5.0
# Outliers in more than this share of a batch, and this many rows, are a lasting change.
_LASTING_SHARE = 1 / 8
_LASTING_ROWS = 16
# Fewer rows than this cannot tell an outlier.
_ENOUGH_ROWS = 32
# Sums of squares up to this stay within float32.
_LARGEST = 1e15
# The statistics take about this many of a batch's images, all of which might not fit as floats.
_IMAGES_SAMPLED = 256


class RunningNorm(nn.Module):
    """Standardises `[..., size]` by the mean and variance of all rows given to `update`.

    Calling it never changes the statistics. Unlike TorchRL's `RunningMeanStd` it takes a mask
    and keeps float64, in which one more batch still counts after 1e10 frames.

    Args:
        size: The number of features.
        clip: The bound on the result, once there are statistics. Rare outliers end up at the
            bound whatever their size, so with one they are also kept from widening the std.
        std_offset: Divide by the std plus this, and not by sqrt(variance + 1e-5).

    Attributes:
        shift: The mean in float32.
        scale: The std in float32, kept away from zero. Compiled code would derive these two
            again for every row.
        bound: `clip`, or infinity while there are no statistics.

    Examples:
        >>> norm = RunningNorm(1)
        >>> norm.update(torch.tensor([[1.0], [3.0]]), valid=torch.tensor([True, True]))
        >>> norm(torch.tensor([4.0])).round()
        tensor([2.])
    """

    mean: Tensor
    variance: Tensor
    count: Tensor
    shift: Tensor
    scale: Tensor
    bound: Tensor

    def __init__(
        self, size: int, clip: float | None = None, std_offset: float | None = None
    ) -> None:
        super().__init__()
        self.clip = clip
        self.std_offset = std_offset
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(size, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        self.register_buffer("bound", torch.tensor(torch.inf), persistent=False)
        self.register_load_state_dict_post_hook(RunningNorm._refresh_bound)
        self._maybe_empty = True

    def forward(self, x: Tensor) -> Tensor:
        standardized = (x - self.shift) / self.scale
        return standardized if self.clip is None else standardized.clamp(-self.bound, self.bound)

    def denormalize(self, x: Tensor) -> Tensor:
        """Return standardised numbers in their own units."""
        return x * self.scale + self.shift

    @property
    def dormant(self) -> Tensor:
        """`[size]`: the features that have all but stood still so far."""
        return (self.variance < _NO_VARIANCE) & (self.count > 1)

    @torch.no_grad()
    def update(self, x: Tensor, valid: Tensor, ranks: Ranks = ALONE) -> None:
        """Merge in the rows of `x` (`[..., size]`) where `valid` (`[...]`) is set, of all `ranks`.

        Rows that are not finite are left out, and wild numbers are pulled in, or one of them would
        flatten its feature for good. A lasting change of any size takes a few updates to follow.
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

    @torch.no_grad()
    def set_statistics(self, mean: Tensor, variance: Tensor, count: float) -> None:
        """Take over the mean and the variance (`[size]`) that were measured on `count` rows."""
        self.mean.copy_(mean)
        self.variance.copy_(variance)
        self.count.fill_(count)
        self._refresh()

    def limit_count(self, rows: int) -> None:
        """Let the statistics so far weigh no more than this many new rows."""
        self.count.clamp_(max=rows)

    def _moments(self, x: Tensor, valid: Tensor, ranks: Ranks) -> tuple[Tensor, Tensor, Tensor]:
        """Return the count, mean and variance of the usable rows."""
        x = x.reshape(-1, x.shape[-1]) - self.shift
        unused = ~(valid.reshape(-1, 1) & finite_rows([x]))
        x = self._without_wild_numbers(x, unused).masked_fill_(unused, 0.0)
        sums = ranks.sum_(torch.cat([x.sum(0).double(), (~unused).sum(0).double()]))
        count = sums[-1]
        mean = sums[:-1] / count.clamp_min(1)
        rough = mean.to(x.dtype)
        x = x.sub_(rough).mul_((~unused).to(x.dtype))
        # The second pass also measures the first one's rounding, so a constant has no variance.
        sums = ranks.sum_(torch.stack([x.sum(0), x.square_().sum(0)]).double())
        error, square = sums / count.clamp_min(1)
        return count, self.shift.double() + rough + error, (square - error.square()).clamp_min(0)

    def _without_wild_numbers(self, x: Tensor, unused: Tensor) -> Tensor:
        """Return the centred rows `x`, with wild numbers pulled in. It may overwrite `x`."""
        usable = (~unused).sum()
        middle = torch.zeros_like(self.shift)
        spread = self.scale
        rows = self.count
        constant = self.dormant
        if self._maybe_empty:
            # With no statistics yet, the median and the typical distance from it stand in.
            sample = x.masked_fill(unused, torch.nan)
            known = self.count >= _ENOUGH_ROWS
            median = sample.nanmedian(0).values.nan_to_num()
            typical = (sample - median).abs().nanmedian(0).values.nan_to_num()
            middle = torch.where(known, middle, median)
            spread = torch.where(known, spread, 1.5 * typical)
            constant = torch.where(known, constant, typical.square() < _NO_VARIANCE)
            rows = rows.maximum(usable)

        def within(distance: Tensor) -> tuple[Tensor, Tensor]:
            distance = torch.where(rows >= _ENOUGH_ROWS, distance, torch.inf)
            low, high = middle - distance, middle + distance
            return low.clamp(-_LARGEST, _LARGEST), high.clamp(-_LARGEST, _LARGEST)

        reach = _REACH * spread.clamp_min(1)
        if self.clip is None:
            return x.clamp_(*within(reach))
        inliers = x.clamp(*within((_OUTLIER_STDS * spread).clamp_min(_OUTLIER_DISTANCE)))
        # Flags as 0.0 and 1.0, with which a CPU works several times as fast as with bools.
        outlier = torch.ne(inliers, x, out=torch.empty_like(x)).mul_((~unused).to(x.dtype))
        lasting = outlier.sum(0) > (_LASTING_SHARE * usable).clamp_min(_LASTING_ROWS)
        # In a feature that is otherwise constant, such as a contact force, outliers are the signal.
        reach = torch.where(lasting | constant, reach, _OUTLIER_COUNTS_AS * spread)
        return inliers.lerp_(x.clamp_(*within(reach)), outlier)

    def _refresh(self) -> None:
        self.shift.copy_(self.mean)
        if self.std_offset is None:
            self.scale.copy_((self.variance + _EPSILON).sqrt())
        else:
            self.scale.copy_(self.variance.sqrt() + self.std_offset)
        self._refresh_bound()

    def _refresh_bound(self, _: Any = None) -> None:
        if self.clip is not None:
            # A guess leaves the count at 0, but its scale is over 1.
            fitted = (self.count > 0) | (self.scale != 1).any()
            self.bound.copy_(torch.where(fitted, self.clip, torch.inf))


class ImageScale(nn.Module):
    """Brings uint8 images into [0, 1]: pixels by 255, and small codes by the largest so far.

    They are taken for pixels once a number has reached 128, and while none has been above 0.
    """

    largest: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("largest", torch.zeros(()))

    def forward(self, images: Tensor) -> Tensor:
        codes = (self.largest > 0) & (self.largest < 128)
        return images / torch.where(codes, self.largest, 255.0)

    def update(self, images: Tensor, valid: Tensor | None, ranks: Ranks = ALONE) -> None:
        """Widen the range to hold all `images`, `valid` or not, of all `ranks`."""
        self.largest.copy_(self.largest.maximum(ranks.max_(images.max().float())))


class PixelNorm(nn.Module):
    """Standardises each pixel of uint8 images, which removes a background that stands still.

    Args:
        shape: That of one env's image.
        clip: As in `RunningNorm`, whose numbers are the pixels over 255.
        std_offset: As in `RunningNorm`.
    """

    def __init__(
        self, shape: torch.Size, clip: float | None = None, std_offset: float | None = None
    ) -> None:
        super().__init__()
        self.norm = RunningNorm(shape.numel(), clip, std_offset)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self._rows(images) / 255).reshape(images.shape)

    def update(self, images: Tensor, valid: Tensor | None, ranks: Ranks = ALONE) -> None:
        """Merge in evenly spaced ones of the `valid` (by default all) images, of all `ranks`."""
        rows = self._rows(images)
        counted = rows.new_ones(len(rows), dtype=torch.bool) if valid is None else valid.flatten()
        # An odd stride does not keep meeting the same step of a rollout.
        stride = (len(rows) // _IMAGES_SAMPLED) | 1
        self.norm.update(rows[::stride] / 255, counted[::stride], ranks)

    def _rows(self, images: Tensor) -> Tensor:
        return images.reshape(-1, len(self.norm.shift))
