"""Plain operations with a cheaper backward pass for compiled code.

Eager code takes the plain form, which is faster there and works under `torch.vmap`.
"""

from typing import Any

import torch
from torch import Tensor, nn

from sapg_torchrl.blocks import membership


def affine(x: Tensor, *layers: Any) -> Tensor:
    """Return the joined outputs of `nn.Linear` layers, from one product."""
    weight, bias = layers[0].weight, layers[0].bias
    if len(layers) > 1:
        weight = torch.cat([layer.weight for layer in layers])
        bias = torch.cat([layer.bias for layer in layers])
    if not torch.compiler.is_compiling():
        return nn.functional.linear(x, weight, bias)
    # Added apart, the bias fuses into the activation instead of being copied into every row first.
    product = x @ weight.T
    return product + bias.to(product.dtype)


def elu(x: Tensor) -> Tensor:
    """Return ELU(x)."""
    return _Elu.apply(x) if torch.compiler.is_compiling() else nn.functional.elu(x)


def by_policy(table: Tensor, policy_id: Tensor) -> Tensor:
    """Return `table[policy_id]` for a table `[M, width]`, with a gradient that is repeatable."""
    if torch.compiler.is_compiling():
        return _ByPolicy.apply(table, policy_id)
    return membership(policy_id, len(table)).to(table.dtype) @ table


class _Elu(torch.autograd.Function):
    """Takes the slope from the output, which the next layer keeps anyway, and drops the input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y = torch.where(x > 0, x, x.float().exp() - 1).to(x.dtype)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (y,) = ctx.saved_tensors
        return grad * (y.clamp_max(0) + 1)


class _ByPolicy(torch.autograd.Function):
    """A look-up, which fuses into its neighbours, with a product for its backward pass."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, policy_id: Tensor) -> Tensor:
        ctx.save_for_backward(policy_id)
        ctx.num_policies = len(table)
        return table[policy_id]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (policy_id,) = ctx.saved_tensors
        member = membership(policy_id.flatten(), ctx.num_policies).to(grad.dtype)
        return member.T @ grad.reshape(-1, grad.shape[-1]), None


class RepeatedProduct:
    """`x @ weight.T` for the steps of a sequence, with one product for the weight's gradient.

    Autograd would form that gradient at each step and add the results up, which moves the whole
    matrix through memory every time. Here each step hands its input and its output's gradient to
    two placeholders, as their "gradients", and the placeholders' source multiplies the two stacks.

    Args:
        weight: `[out, in]`.
        batch: The shape of one step's rows.
        steps: How many steps there will be.
    """

    def __init__(self, weight: Tensor, batch: torch.Size, steps: int) -> None:
        self.weight = weight
        self.slots: list[tuple[Tensor, Tensor]] = []
        if torch.compiler.is_compiling() and torch.is_grad_enabled() and weight.requires_grad:
            for_inputs, for_grads = _Placeholders.apply(weight, (steps, *batch))
            self.slots = list(zip(for_inputs.unbind(), for_grads.unbind(), strict=True))

    def __call__(self, x: Tensor, step: int) -> Tensor:
        if not self.slots:
            return x @ self.weight.T
        return _StepProduct.apply(x, self.weight.detach(), *self.slots[step])


class _Placeholders(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, rows: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        return weight.new_zeros(*rows, weight.shape[1]), weight.new_zeros(*rows, weight.shape[0])

    @staticmethod
    def backward(ctx: Any, inputs: Tensor, grads: Tensor) -> tuple[Tensor, None]:
        return grads.flatten(0, -2).T @ inputs.flatten(0, -2), None


class _StepProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, for_input: Tensor, for_grad: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return x @ weight.T

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        return grad @ weight, None, x, grad
