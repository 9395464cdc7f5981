"""Observations to one normalised feature vector."""

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.data import Composite

from sapg_torchrl.errors import require
from sapg_torchrl.modules.normalization import RunningNorm
from sapg_torchrl.specs import is_index


class ObservationEncoder(nn.Module):
    """Flattens and joins the entries of `spec`; class indices become one-hot vectors.

    Args:
        spec: The entries to read, for one env.
        normalize: Standardise each feature by running statistics, then clip it.
        clip: The bound on standardised features.
    """

    def __init__(self, spec: Composite, *, normalize: bool, clip: float) -> None:
        super().__init__()
        entries = dict(spec.items(True, True))
        for key, entry in entries.items():
            require(
                entry.ndim < 3 or entry.dtype != torch.uint8,
                f"The observation {key!r} is an image of shape {list(entry.shape)}, and images "
                "are not supported. Choose a version of the env that observes its state.",
            )
        self.in_keys = list(entries)
        self._widths = [entry.shape.numel() for entry in entries.values()]
        self._classes = [int(entry.n) if is_index(entry) else 0 for entry in entries.values()]
        self._sizes = [w * max(n, 1) for w, n in zip(self._widths, self._classes, strict=True)]
        self.size = sum(self._sizes)
        self.norm = RunningNorm(self.size) if normalize else None
        self.clip = clip

    def features(self, tensordict: TensorDictBase) -> Tensor:
        """Return the raw features, `[..., size]`."""
        parts = []
        for key, width, classes in zip(self.in_keys, self._widths, self._classes, strict=True):
            part = tensordict[key].reshape(*tensordict.batch_size, width)
            if classes:
                part = (part.unsqueeze(-1) == torch.arange(classes, device=part.device)).flatten(-2)
            parts.append(part.float())
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def split(self, features: Tensor) -> tuple[Tensor, ...]:
        """Return each entry's share of the features."""
        return features.split_with_sizes(self._sizes, -1)

    def forward(self, tensordict: TensorDictBase) -> Tensor:
        features = self.features(tensordict)
        if self.norm is None:
            return features
        return self.norm(features).clamp(-self.clip, self.clip)
