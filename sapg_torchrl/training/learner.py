"""Epochs of minibatch updates on one batch."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor
from torch._utils import _unflatten_dense_tensors

from sapg_torchrl import keys
from sapg_torchrl.compilation import maybe_compile
from sapg_torchrl.errors import require
from sapg_torchrl.graphs import Captured, maybe_capture
from sapg_torchrl.objectives import SAPGLoss
from sapg_torchrl.ranks import ALONE, Ranks
from sapg_torchrl.rows import where_rows


def minibatch_indices(size: int, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Deal `size` samples at random into `count` minibatches of one length, or fewer if need be.

    Returns:
        The samples' indices `[count, length]`, and the same-shaped flags of padding. Each sample
        appears once, and a minibatch has at most one entry of padding.
    """
    count = min(count, size)
    slots = torch.arange(-(-size // count) * count, device=device).view(-1, count).T.contiguous()
    return torch.randperm(size, device=device)[slots.clamp_max(size - 1)], slots >= size


class Learner:
    """Minimises a `SAPGLoss` with Adam.

    A step whose loss or gradient is not finite, or that has no valid row, is skipped on all ranks.

    Args:
        loss: The loss, which holds the networks.
        lr: The initial learning rate.
        epochs: Passes over each batch.
        minibatches: Optimiser steps an epoch.
        schedule: Maps the rate and an epoch's mean KL to the next rate. None keeps it constant.
        max_grad_norm: The gradient is scaled down to this norm.
        compile_update: Compile the minibatch's gather and both passes, as one graph.
        cuda_graphs: On a GPU, replay that and the optimiser step from CUDA graphs. All batches
            must then have one shape.
        ranks: The processes to average gradients and figures over. All start from rank 0's
            weights, and need batches of one size.

    Attributes:
        steps: The optimiser steps that this object has begun.
    """

    def __init__(
        self,
        loss: SAPGLoss,
        *,
        lr: float = 3e-4,
        epochs: int = 4,
        minibatches: int = 4,
        schedule: Callable[[Tensor, Tensor], Tensor] | None = None,
        max_grad_norm: float = 1.0,
        compile_update: bool = False,
        cuda_graphs: bool = False,
        ranks: Ranks = ALONE,
    ) -> None:
        require(lr >= 0, f"lr cannot be negative, but is {lr}.")
        require(epochs >= 1 and minibatches >= 1, "epochs and minibatches must be at least 1.")
        require(loss.reduction != "none", "Learner needs a loss that is reduced to scalars.")
        self.loss, self.schedule, self.ranks, self.steps = loss, schedule, ranks, 0
        self.epochs, self.minibatches, self.max_grad_norm = epochs, minibatches, max_grad_norm
        self._parameters = [p for p in loss.parameters() if p.requires_grad]
        ranks.copy_first_([*loss.parameters(), *loss.buffers()])
        device = self._parameters[0].device
        self.lr = torch.tensor(float(lr), device=device)
        self.optimizer = torch.optim.Adam(self._parameters, fused=True, capturable=self.lr.is_cuda)
        # Adam's advice against capturable outside a graph does not apply to the warm-up steps.
        self.optimizer._warned_capturable_if_run_uncaptured = True
        self.optimizer.param_groups[0]["lr"] = self.lr
        self._differentiate = maybe_compile(
            self._differentiate_eagerly, device, enabled=compile_update, with_gradients=True
        )
        self._cuda_graphs = cuda_graphs
        self._capture()
        self._entries: dict[NestedKey, Tensor] = {}

    def update(self, batch: TensorDictBase) -> dict[str, Tensor]:
        """Learn from what `SAPGLoss.prepare` returned.

        Returns:
            The means of the loss's outputs and of "grad_norm" over the steps that were taken, and
            the number of "skipped_updates", on the device.
        """
        self._hold(dict(batch.items(True, True)))
        sums = []
        for _ in range(self.epochs):
            deal = minibatch_indices(len(batch), self.minibatches, self.lr.device)
            steps = [self._step(*minibatch) for minibatch in zip(*deal, strict=True)]
            sums.append(torch.stack(steps).sum(0))
            if self.schedule is not None:
                kl, taken = sums[-1][self.loss.out_keys.index("kl")], sums[-1][-1]
                self.lr.copy_(torch.where(taken > 0, self.schedule(self.lr, kl / taken), self.lr))
        if not isinstance(self._measure, Captured):
            self._entries = {}
        totals = torch.stack(sums).sum(0)
        means = zip([*self.loss.out_keys, "grad_norm"], totals[:-1] / totals[-1], strict=True)
        return {**dict(means), "skipped_updates": self.epochs * len(steps) - totals[-1]}

    def state_dict(self) -> dict[str, Any]:
        """Return the learning rate and Adam's moments."""
        return {"lr": self.lr, "moments": self.optimizer.state_dict()["state"]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undo `state_dict`."""
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state["moments"]})
        # Loading copies the groups, which would cut the optimiser off from the schedule's tensor.
        self.optimizer.param_groups[0]["lr"] = self.lr.copy_(state["lr"])
        # A graph that was recorded before would go on updating the old moments.
        self._capture()

    def _capture(self) -> None:
        # Two graphs, so that the exchange between ranks is in neither.
        device, enabled = self.lr.device, self._cuda_graphs
        self._measure = maybe_capture(self._measure_plainly, device, enabled=enabled)
        self._apply = maybe_capture(self._apply_plainly, device, enabled=enabled)

    def _hold(self, entries: dict[NestedKey, Tensor]) -> None:
        """Put the batch where the step reads it: for a graph, at the same address every time."""
        if not isinstance(self._measure, Captured):
            self._entries = entries
        elif not self._entries:
            self._entries = {key: entry.clone() for key, entry in entries.items()}
        else:
            for key, held in self._entries.items():
                require(held.shape == entries[key].shape, "With cuda_graphs, keep one batch size.")
                held.copy_(entries[key])

    def _step(self, samples: Tensor, padding: Tensor) -> Tensor:
        measured = self.ranks.mean_(self._measure(samples, padding))
        self.steps += 1
        return self._apply(measured)

    def _measure_plainly(self, samples: Tensor, padding: Tensor) -> Tensor:
        return self._differentiate(self._entries, samples, padding)

    def _differentiate_eagerly(
        self, entries: dict[NestedKey, Tensor], samples: Tensor, padding: Tensor
    ) -> Tensor:
        """Return one vector: a minibatch's gradient, the loss's outputs, and its valid rows."""
        picked = {key: entry[samples] for key, entry in entries.items()}
        mask = picked[keys.MASK] = where_rows(padding.unsqueeze(1), False, picked[keys.MASK])
        out = self.loss(TensorDict(picked, mask.shape))
        losses = torch.stack([out[key] for key in self.loss.out_keys if key.startswith("loss_")])
        gradients = torch.autograd.grad(losses.sum(), self._parameters, materialize_grads=True)
        figures = torch.stack([*[out[key].detach() for key in self.loss.out_keys], mask.sum()])
        return torch.cat([*[gradient.flatten() for gradient in gradients], figures])

    def _apply_plainly(self, measured: Tensor) -> Tensor:
        """Step, and return the loss's outputs, the gradient's norm and 1. Skipped: zeros."""
        gradient, figures, rows = measured.tensor_split([-1 - len(self.loss.out_keys), -1])
        parts = _unflatten_dense_tensors(gradient, self._parameters)
        for parameter, part in zip(self._parameters, parts, strict=True):
            parameter.grad = part if part.dtype is parameter.dtype else part.to(parameter.dtype)
        norm = gradient.dot(gradient).sqrt()
        figures = torch.cat([figures, norm[None], torch.ones_like(rows)])
        taken = (figures.sum() / rows[0]).abs() < torch.inf
        # Fused Adam divides by the first and obeys the second, on the device, as for GradScaler.
        excess = ((norm + 1e-6) / self.max_grad_norm).clamp_min(1)
        vars(self.optimizer).update(grad_scale=excess.float(), found_inf=(~taken).float())
        self.optimizer.step()
        return torch.where(taken, figures, 0.0)
