"""Output layers: an action distribution for each kind of action spec, and the value."""

import abc

import torch
from torch import Tensor, distributions, nn
from torchrl.data import Bounded, TensorSpec, Unbounded
from torchrl.modules import IndependentNormal

from sapg_torchrl.actions import ActionBounds
from sapg_torchrl.errors import UsageError
from sapg_torchrl.modules.kernels import by_policy
from sapg_torchrl.modules.normalization import RunningNorm
from sapg_torchrl.ranks import ALONE, Ranks
from sapg_torchrl.specs import is_index, is_one_hot

LOG_STD_RANGE = (-10.0, 3.0)
"""The floor and the ceiling of a Gaussian's log-std, relative to half the action's range."""


class ActionHead(nn.Module, abc.ABC):
    """Maps the output of its `linear` layer to the parameters of an action distribution.

    The model applies that layer, in one product with the value's where they share a trunk.

    Attributes:
        out_keys: The names of the parameters, as TorchRL's distributions call them.
    """

    out_keys: tuple[str, ...]

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        # All policies then start alike, so borrowed rows start with weights near 1.
        with torch.no_grad():
            self.linear.weight *= 0.01
            self.linear.bias.zero_()

    @abc.abstractmethod
    def distribution(self, parameters: dict[str, Tensor]) -> distributions.Distribution:
        """Return the distribution for what `forward` returned."""

    def project(self) -> None:
        """Bring parameters that optimiser steps took out of their range back into it."""


class GaussianHead(ActionHead):
    """A diagonal Gaussian in the env's units, with a log-std vector for each policy.

    The network's outputs -1 and 1 are the ends of a finite range, and the std is relative to
    half that range, so one setting suits actions of any size. It stays within `LOG_STD_RANGE`.
    """

    out_keys = ("loc", "scale")

    def __init__(
        self, in_features: int, spec: TensorSpec, num_policies: int, log_std: float
    ) -> None:
        super().__init__(in_features, spec.shape.numel())
        self.shape = tuple(spec.shape)
        self.bounds = ActionBounds(spec)
        self.log_std = nn.Parameter(torch.full((num_policies, spec.shape.numel()), float(log_std)))
        self.project()

    @torch.no_grad()
    def project(self) -> None:
        self.log_std.clamp_(*LOG_STD_RANGE)

    def forward(self, output: Tensor, policy_id: Tensor) -> dict[str, Tensor]:
        shape = (*policy_id.shape, *self.shape)
        center, radius = self.bounds.center, self.bounds.radius
        # The gradient passes the clamp, so that a parameter beyond it can come back.
        held = self.log_std.detach()
        log_std = held.clamp(*LOG_STD_RANGE) + (self.log_std - held)
        scale = by_policy(radius.flatten() * log_std.exp(), policy_id)
        return {"loc": center + radius * output.reshape(shape), "scale": scale.reshape(shape)}

    def distribution(self, parameters: dict[str, Tensor]) -> distributions.Distribution:
        return IndependentNormal(parameters["loc"], parameters["scale"], event_dim=len(self.shape))


class CategoricalHead(ActionHead):
    """One choice among the spec's classes, as an index or a one-hot vector like the spec."""

    out_keys = ("logits",)

    def __init__(self, in_features: int, spec: TensorSpec) -> None:
        super().__init__(in_features, int(spec.n))
        self.one_hot = is_one_hot(spec)
        self.shape = () if self.one_hot else tuple(spec.shape)

    def forward(self, output: Tensor, policy_id: Tensor) -> dict[str, Tensor]:
        return {"logits": output.reshape(*policy_id.shape, *self.shape, -1)}

    def distribution(self, parameters: dict[str, Tensor]) -> distributions.Distribution:
        if self.one_hot:
            return distributions.OneHotCategorical(logits=parameters["logits"])
        choice = distributions.Categorical(logits=parameters["logits"])
        return distributions.Independent(choice, len(self.shape))


def make_action_head(
    in_features: int, spec: TensorSpec, *, num_policies: int, log_std: float
) -> ActionHead:
    """Return the head for one env's action spec."""
    if isinstance(spec, Bounded | Unbounded) and spec.dtype.is_floating_point:
        return GaussianHead(in_features, spec, num_policies, log_std)
    if is_one_hot(spec) or (is_index(spec) and spec.shape.numel() == 1):
        return CategoricalHead(in_features, spec)
    raise UsageError(
        f"Actions of type {type(spec).__name__}, shape {list(spec.shape)} and {spec.dtype} are "
        "not supported. Give the env a continuous action or a single discrete choice."
    )


class ValueHead(nn.Module):
    """Predicts a standardised return and gives it back in the reward's units."""

    def __init__(self, in_features: int, *, normalize: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, 1)
        self.norm = RunningNorm(1) if normalize else None

    def forward(self, output: Tensor) -> Tensor:
        """Return the value for the output of `linear`."""
        return output if self.norm is None else self.norm.denormalize(output)

    @torch.no_grad()
    def update_statistics(self, targets: Tensor, valid: Tensor, ranks: Ranks = ALONE) -> None:
        """Move the normaliser, and rescale the layer so that its predictions stay the same.

        That is PopArt (van Hasselt et al., 2016). Without it a wider normaliser inflates the
        predictions, and through the bootstrapped targets itself again. The first statistics
        are taken as they are, since nothing has been learned in their units yet.
        """
        if self.norm is None:
            return
        keep, scale = self.norm.count > 0, self.norm.scale.clone()
        level = self.norm.denormalize(self.linear.bias)
        self.norm.update(targets, valid, ranks)
        self.linear.weight *= torch.where(keep, scale / self.norm.scale, 1.0)
        self.linear.bias.copy_(torch.where(keep, self.norm(level), self.linear.bias))
