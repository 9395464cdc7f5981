"""Epochs of minibatch updates on one batch."""

from collections.abc import Callable
from typing import Any

import torch
from tensordict import NestedKey, TensorDict, TensorDictBase
from torch import Tensor

from sapg_torchrl import keys
from sapg_torchrl.compilation import maybe_compile
from sapg_torchrl.errors import require
from sapg_torchrl.graphs import Captured, maybe_capture
from sapg_torchrl.objectives import SAPGLoss
from sapg_torchrl.rows import where_rows


def minibatch_indices(size: int, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Deal `size` samples at random into `count` minibatches of one length, or fewer if need be.

    Returns:
        The samples' indices `[count, length]`, and the same-shaped flags of padding. Each sample
        appears once, and a minibatch has at most one entry of padding.
    """
    count = min(count, size)
    slots = torch.arange(-(-size // count) * count, device=device).view(-1, count).T.contiguous()
    return torch.randperm(size, device=device)[slots % size], slots >= size


class Learner:
    """Minimises a `SAPGLoss` with Adam.

    Args:
        loss: The loss, which holds the networks.
        lr: The initial learning rate.
        epochs: Passes over each batch.
        minibatches: Optimiser steps an epoch.
        schedule: Maps the rate and an epoch's mean KL to the next rate. None keeps it constant.
        max_grad_norm: The gradient is scaled down to this norm.
        compile_update: Compile the minibatch's gather, both passes and the clipping, as one graph.
        cuda_graphs: On a GPU, replay those and the optimiser step from one CUDA graph. All
            batches must then have one shape.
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
    ) -> None:
        require(lr >= 0, f"lr cannot be negative, but is {lr}.")
        require(epochs >= 1 and minibatches >= 1, "epochs and minibatches must be at least 1.")
        require(loss.reduction != "none", "Learner needs a loss that is reduced to scalars.")
        self.loss, self.schedule = loss, schedule
        self.epochs, self.minibatches, self.max_grad_norm = epochs, minibatches, max_grad_norm
        self._parameters = [p for p in loss.parameters() if p.requires_grad]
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
        self._step = maybe_capture(self._step_plainly, device, enabled=cuda_graphs)
        self._entries: dict[NestedKey, Tensor] = {}

    def update(self, batch: TensorDictBase) -> dict[str, Tensor]:
        """Learn from what `SAPGLoss.prepare` returned.

        Returns:
            The means over all steps of the loss's outputs and of "grad_norm", on the device.
        """
        self._hold(dict(batch.items(True, True)))
        epoch_means = []
        for _ in range(self.epochs):
            deal = minibatch_indices(len(batch), self.minibatches, self.lr.device)
            steps = [self._step(*minibatch) for minibatch in zip(*deal, strict=True)]
            epoch_means.append(torch.stack(steps).mean(0))
            if self.schedule is not None:
                kl = epoch_means[-1][self.loss.out_keys.index("kl")]
                self.lr.copy_(self.schedule(self.lr, kl))
        if not isinstance(self._step, Captured):
            self._entries = {}
        names = [*self.loss.out_keys, "grad_norm"]
        return dict(zip(names, torch.stack(epoch_means).mean(0), strict=True))

    def state_dict(self) -> dict[str, Any]:
        """Return the learning rate and Adam's moments."""
        return {"lr": self.lr, "moments": self.optimizer.state_dict()["state"]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undo `state_dict`."""
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state["moments"]})
        # Loading copies the groups, which would cut the optimiser off from the schedule's tensor.
        self.optimizer.param_groups[0]["lr"] = self.lr.copy_(state["lr"])
        # A graph that was recorded before would go on updating the old moments.
        self._step = maybe_capture(self._step_plainly, self.lr.device, enabled=self._cuda_graphs)

    def _hold(self, entries: dict[NestedKey, Tensor]) -> None:
        """Put the batch where the step reads it: for a graph, at the same address every time."""
        if not isinstance(self._step, Captured):
            self._entries = entries
        elif not self._entries:
            self._entries = {key: entry.clone() for key, entry in entries.items()}
        else:
            for key, held in self._entries.items():
                require(held.shape == entries[key].shape, "With cuda_graphs, keep one batch size.")
                held.copy_(entries[key])

    def _step_plainly(self, samples: Tensor, padding: Tensor) -> Tensor:
        gradients, figures = self._differentiate(self._entries, samples, padding)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        self.optimizer.step()
        return figures

    def _differentiate_eagerly(
        self, entries: dict[NestedKey, Tensor], samples: Tensor, padding: Tensor
    ) -> tuple[list[Tensor], Tensor]:
        """Return a minibatch's clipped gradient, and the loss's outputs followed by its norm."""
        picked = {key: entry[samples] for key, entry in entries.items()}
        picked[keys.MASK] = where_rows(padding.unsqueeze(1), False, picked[keys.MASK])
        out = self.loss(TensorDict(picked, picked[keys.MASK].shape))
        losses = torch.stack([out[key] for key in self.loss.out_keys if key.startswith("loss_")])
        gradients = torch.autograd.grad(losses.sum(), self._parameters, materialize_grads=True)
        norm = torch.stack([gradient.square().sum() for gradient in gradients]).sum().sqrt()
        shrink = (self.max_grad_norm / (norm + 1e-6)).clamp_max(1)
        figures = torch.stack([*[out[key].detach() for key in self.loss.out_keys], norm])
        # Fused Adam reads a gradient's memory in its parameter's order.
        return [(gradient * shrink).contiguous() for gradient in gradients], figures
