"""Each fast form against the plain operation, in value and gradient."""

import pytest
import torch
from torch import nn

from sapg_torchrl.modules import kernels


@pytest.fixture(autouse=True)
def _fast_forms(monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)


def assert_same(got, expected, inputs, **tolerances):
    direction = torch.randn_like(expected)
    torch.testing.assert_close(got, expected, **tolerances)
    gradients = [torch.autograd.grad(out, inputs, direction) for out in (got, expected)]
    torch.testing.assert_close(*gradients)


def test_elu():
    x = torch.cat([torch.linspace(-30, 5, 100_001), torch.tensor([-1e30, -1e-9, 0, 1e30])])
    assert_same(kernels.elu(x.requires_grad_()), nn.functional.elu(x), x, atol=2e-7, rtol=0)
    assert kernels.elu(torch.tensor([torch.nan])).isnan()


def test_affine():
    x, layers = (
        torch.randn(4, 3, requires_grad=True),
        nn.ModuleList([nn.Linear(3, n) for n in (2, 1)]),
    )
    expected = torch.cat([layer(x) for layer in layers], -1)
    assert_same(kernels.affine(x, *layers), expected, [x, *layers.parameters()])


def test_conditioned():
    x, weight, biases = (torch.randn(s, requires_grad=True) for s in [(4, 6, 3), (5, 3), (7, 5)])
    ids = torch.randint(7, (4, 6))
    got = kernels.conditioned(x, weight, biases, ids)
    assert_same(got, x @ weight.T + biases[ids], [x, weight, biases])


def test_repeated_product():
    start, weight = (torch.randn(shape, requires_grad=True) for shape in [(2, 3), (3, 3)])
    product = kernels.RepeatedProduct(weight, start.shape[:1], 4)
    assert product.slots
    got = expected = start
    for step in range(4):
        got, expected = product(got, step).tanh(), (expected @ weight.T).tanh()
    assert_same(got, expected, [start, weight])
