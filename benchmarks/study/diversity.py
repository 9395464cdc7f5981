"""The paper's two measures of how varied states are: how badly a small code rebuilds them."""

import torch
from torch import Tensor


def standardized(states: Tensor) -> Tensor:
    """Put several runs' states `[runs, count, size]` on one scale, that of all of them together."""
    pooled = states.flatten(0, 1)
    return (states - pooled.mean(0)) / pooled.std(0).clamp_min(1e-6)


def pca_errors(states: Tensor) -> Tensor:
    """Return `[runs, size]`: the mean squared error that the top 0, 1, ... components leave."""
    centred = states - states.mean(1, keepdim=True)
    variances = torch.linalg.eigvalsh(centred.mT @ centred / states.shape[1])
    return variances.cumsum(-1).flip(-1) / states.shape[2]


def mlp_errors(states: Tensor, width: int, steps: int = 600) -> Tensor:
    """Return `[runs]`: the training error of an autoencoder with one hidden ReLU layer."""
    runs, count, size = states.shape
    states = states - states.mean(1, keepdim=True)
    random = torch.Generator().manual_seed(0)
    weights = [
        torch.randn(runs, size, width, generator=random) / size**0.5,
        torch.ones(runs, 1, width),
        torch.zeros(runs, width, size),
        torch.zeros(runs, 1, size),
    ]
    optimizer = torch.optim.Adam([weight.requires_grad_() for weight in weights], 1e-2)

    def errors(x: Tensor) -> Tensor:
        rebuilt = (x @ weights[0] + weights[1]).relu() @ weights[2] + weights[3]
        return (rebuilt - x).square().mean((1, 2))

    for _ in range(steps):
        optimizer.zero_grad()
        errors(states[:, torch.randint(count, (256,), generator=random)]).sum().backward()
        optimizer.step()
    return errors(states).detach()
