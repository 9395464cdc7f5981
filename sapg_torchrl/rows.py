"""Row-wise selection on batched tensors, with static shapes."""

import functools
import operator
from collections.abc import Iterable

import torch
from torch import Tensor


def where_rows(flag: Tensor, chosen: Tensor | float, other: Tensor) -> Tensor:
    """Take `chosen` in the rows where `flag` (`[..., 1]`) is set, whatever shape a row has."""
    batch = flag.shape[:-1]
    return torch.where(flag.reshape(*batch, *[1] * (other.ndim - len(batch))), chosen, other)


def finite_rows(tensors: Iterable[Tensor]) -> Tensor:
    """Return `[N, 1]`: the rows that are finite in every one of the `[N, ...]` tensors."""
    # x * 0 is NaN just where x is not finite, and summing it is far cheaper than isfinite().all().
    sums = [(x.reshape(len(x), -1) * 0).sum(-1, keepdim=True) for x in tensors]
    return ~functools.reduce(operator.add, sums).isnan()
