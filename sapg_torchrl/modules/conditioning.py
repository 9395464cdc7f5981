"""The layer through which a policy's learned vector enters the network."""

from typing import NamedTuple

from torch import Tensor, nn

from sapg_torchrl.modules.kernels import conditioned, memberwise


class Policies(NamedTuple):
    """Which policy each row is evaluated under.

    Attributes:
        ids: The policy of each row, `[...]`.
        vectors: The learned vectors `[M, size]`.
    """

    ids: Tensor
    vectors: Tensor


class ConditionedLinear(nn.Module):
    """A linear layer on the input joined to the row's policy vector.

    The vector's share of the product is computed once a policy, not once a row.
    """

    def __init__(self, in_features: int, vector_size: int, out_features: int) -> None:
        super().__init__()
        self.input = nn.Linear(in_features, out_features)
        self.vector = nn.Linear(vector_size, out_features, bias=False)

    def forward(self, x: Tensor, policies: Policies) -> Tensor:
        if self.input.weight.ndim == 3:
            biases = memberwise(policies.vectors, self.vector.weight, self.input.bias)
            return memberwise(x, self.input.weight, biases)
        biases = nn.functional.linear(policies.vectors, self.vector.weight, self.input.bias)
        return conditioned(x, self.input.weight, biases, policies.ids)
