"""Recurrent layers that restart in mid-sequence and keep static shapes."""

import abc
from collections.abc import Callable

import torch
from torch import Tensor, nn

from sapg_torchrl.modules.conditioning import ConditionedLinear, Policies
from sapg_torchrl.modules.kernels import RepeatedProduct, affine


class Recurrent(nn.Module, abc.ABC):
    """A fixed-length loop over time, with the input's product hoisted out of it.

    The gates are those of `torch.nn.LSTMCell` and `GRUCell`, in their order.

    Attributes:
        gates: The number of gates.
        states: How many vectors of `units` numbers are joined in the state.
    """

    gates: int
    states: int

    def __init__(self, in_features: int, vector_size: int, units: int) -> None:
        super().__init__()
        self.from_input = ConditionedLinear(in_features, vector_size, self.gates * units)
        self.from_state = nn.Linear(units, self.gates * units)

    @abc.abstractmethod
    def cell(self, driven: Tensor, recalled: Tensor, state: list[Tensor]) -> list[Tensor]:
        """Return the next state, output first, given the input's and the state's gate shares."""

    def forward(
        self, x: Tensor, policies: Policies, first_state: Tensor, restart: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Run over sequences.

        Args:
            x: Inputs `[..., T, in_features]`.
            policies: The policy of each step.
            first_state: The state before the first step, `[..., states * units]`.
            restart: `[..., T, 1]`, the steps before which the state is zeroed.

        Returns:
            The outputs `[..., T, units]`, and the state after each step.
        """
        state = list(first_state.chunk(self.states, -1))
        history = []
        driven = self.from_input(x, policies)
        recall = self._recall(driven.dtype, x.shape[:-2], x.shape[-2])
        for step, share in enumerate(driven.unbind(-2)):
            state = [torch.where(restart[..., step, :], 0.0, part) for part in state]
            state = self.cell(share, recall(state[0], step), state)
            history.append(state)
        parts = [torch.stack(part, -2) for part in zip(*history, strict=True)]
        return parts[0], torch.cat(parts, -1)

    def _recall(
        self, dtype: torch.dtype, batch: torch.Size, steps: int
    ) -> Callable[[Tensor, int], Tensor]:
        """Return the function from a step's output and number to the state's gate shares."""
        if self.from_state.weight.ndim == 3:
            return lambda output, step: affine(output, self.from_state)
        product = RepeatedProduct(self.from_state.weight.to(dtype), batch, steps)
        return lambda output, step: product(output.to(dtype), step) + self.from_state.bias


class LSTM(Recurrent):
    """Long short-term memory. The state is the output followed by the cell."""

    gates, states = 4, 2

    def cell(self, driven: Tensor, recalled: Tensor, state: list[Tensor]) -> list[Tensor]:
        write, keep, candidate, read = (driven + recalled).chunk(4, -1)
        memory = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
        return [read.sigmoid() * memory.tanh(), memory]


class GRU(Recurrent):
    """A gated recurrent unit."""

    gates, states = 3, 1

    def cell(self, driven: Tensor, recalled: Tensor, state: list[Tensor]) -> list[Tensor]:
        (hidden,) = state
        reset_x, keep_x, candidate_x = driven.chunk(3, -1)
        reset_h, keep_h, candidate_h = recalled.chunk(3, -1)
        candidate = (candidate_x + (reset_x + reset_h).sigmoid() * candidate_h).tanh()
        return [candidate + (keep_x + keep_h).sigmoid() * (hidden - candidate)]


RECURRENT_LAYERS: dict[str, type[Recurrent]] = {"lstm": LSTM, "gru": GRU}
