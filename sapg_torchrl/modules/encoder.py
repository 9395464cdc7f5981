"""Observations to one feature vector."""

from typing import Any, cast

import torch
from tensordict import NestedKey, TensorDictBase
from torch import Tensor, nn
from torchrl.data import Composite, TensorSpec

from sapg_torchrl import keys
from sapg_torchrl.errors import require
from sapg_torchrl.modules.fronts import Branches, Convolutions, FrontFactory
from sapg_torchrl.modules.normalization import ImageScale, PixelNorm, RunningNorm
from sapg_torchrl.modules.probing import freeze_modes, make_repeatable
from sapg_torchrl.ranks import ALONE, Ranks
from sapg_torchrl.specs import is_index


def is_image(spec: TensorSpec) -> bool:
    """Return whether one env's observation is made of pixels."""
    return spec.ndim >= 3 and spec.dtype == torch.uint8


class ObservationEncoder(nn.Module):
    """Normalises the entries of `spec`, and joins them or hands them to a front.

    Class indices become one-hot vectors. Images are brought into [0, 1], or else standardised.

    Args:
        spec: The entries to read, for one env.
        normalize: Standardise each feature by running statistics, then clip it.
        clip: The bound on standardised features, if any.
        std_offset: As in `RunningNorm`.
        raw_clip: A bound on the numbers as the env gives them.
        scale_images: Fit an `ImageScale` to each image, if `normalize`. Otherwise divide by 255.
        standardize_images: Fit a `PixelNorm` to each in place of that, if `normalize`.
        front: Builds a network from `fronts`. Images get `Convolutions` by default.

    Attributes:
        size: The number of features in the entries that are not images.
        out_size: The width of the output.
    """

    def __init__(
        self,
        spec: Composite,
        *,
        normalize: bool = True,
        clip: float | None = 5.0,
        std_offset: float | None = None,
        raw_clip: float | None = None,
        scale_images: bool = True,
        standardize_images: bool = False,
        front: FrontFactory | None = None,
    ) -> None:
        super().__init__()
        entries = dict(spec.items(True, True))
        self.in_keys = list(entries)
        self.vector_keys = [key for key, entry in entries.items() if not is_image(entry)]
        vectors = [entries[key] for key in self.vector_keys]
        self._widths = [entry.shape.numel() for entry in vectors]
        self._classes = [int(entry.n) if is_index(entry) else 0 for entry in vectors]
        self._sizes = [w * max(n, 1) for w, n in zip(self._widths, self._classes, strict=True)]
        self.size = self.out_size = sum(self._sizes)
        self.norm = RunningNorm(self.size, clip, std_offset) if normalize and vectors else None
        self.raw_clip = raw_clip
        self._dtype = torch.get_default_dtype()
        self._image_keys = [key for key in entries if key not in self.vector_keys]
        self.image_scales = None
        if normalize and self._image_keys:
            if standardize_images:
                self.image_scales = nn.ModuleList(
                    PixelNorm(entries[key].shape, clip, std_offset) for key in self._image_keys
                )
            elif scale_images:
                self.image_scales = nn.ModuleList(ImageScale() for _ in self._image_keys)

        self._shapes = {
            key: torch.Size([x.shape.numel() * int(x.n)] if is_index(x) else x.shape or [1])
            for key, x in entries.items()
        }
        self._names = {key: keys.dotted(key) for key in entries}
        if front is None and len(vectors) < len(entries):
            front = Convolutions
        self.front = None
        self._front_stays_in_eval = False
        if front is not None:
            shapes = {self._names[key]: shape for key, shape in self._shapes.items()}
            self.front = front(shapes)
            self.out_size = self._measure_front(spec)
            if not isinstance(self.front, Branches | Convolutions):
                self._front_stays_in_eval = make_repeatable(self.front, shapes)

    def train(self, mode: bool = True) -> "ObservationEncoder":
        super().train(mode)
        if self.front is not None and self._front_stays_in_eval:
            freeze_modes(self.front)
        return self

    def _apply(self, fn: Any, *args: Any, **kwargs: Any) -> Any:
        """Follow `double()` and its kin, though there may be no weight to show it."""
        self._dtype = fn(torch.zeros((), dtype=self._dtype)).dtype
        return super()._apply(fn, *args, **kwargs)

    def features(self, tensordict: TensorDictBase) -> Tensor:
        """Return the features before they are standardised, `[..., size]`."""
        parts = []
        for key, width, classes in zip(self.vector_keys, self._widths, self._classes, strict=True):
            part = tensordict[key].reshape(*tensordict.batch_size, width)
            if classes:
                part = (part.unsqueeze(-1) == torch.arange(classes, device=part.device)).flatten(-2)
            elif self.raw_clip is not None:
                part = part.to(self._dtype).clamp(-self.raw_clip, self.raw_clip)
            parts.append(part.to(self._dtype))
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def split(self, features: Tensor) -> tuple[Tensor, ...]:
        """Return the share of the features of each of `vector_keys`."""
        return features.split_with_sizes(self._sizes, -1)

    def forward(self, tensordict: TensorDictBase) -> Tensor:
        if self.front is None:
            return self._standardized(tensordict)
        parts = self.split(self._standardized(tensordict)) if self.vector_keys else ()
        scaled = dict(zip(self.vector_keys, parts, strict=True)) | self._images(tensordict)
        entries = {
            self._names[key]: scaled[key].reshape(-1, *shape) for key, shape in self._shapes.items()
        }
        features = self.front(entries)
        return features.reshape(*tensordict.batch_size, *features.shape[1:])

    def guess_statistics(
        self, tensordict: TensorDictBase, valid: Tensor | None, ranks: Ranks = ALONE
    ) -> None:
        """Take provisional statistics from the first observations."""
        if self.norm is not None:
            self.norm.guess(self.features(tensordict), valid, ranks)
        self._update_image_scales(tensordict, valid, ranks)

    def update_statistics(self, batch: TensorDictBase, valid: Tensor, ranks: Ranks = ALONE) -> None:
        """Move the normaliser towards the `valid` rows."""
        if self.norm is not None:
            self.norm.update(self.features(batch), valid, ranks)
        self._update_image_scales(batch, valid, ranks)

    def _update_image_scales(
        self, batch: TensorDictBase, valid: Tensor | None, ranks: Ranks
    ) -> None:
        if self.image_scales is not None:
            for key, scale in zip(self._image_keys, self.image_scales, strict=True):
                cast(ImageScale | PixelNorm, scale).update(batch[key], valid, ranks)

    def _standardized(self, tensordict: TensorDictBase) -> Tensor:
        features = self.features(tensordict)
        return features if self.norm is None else self.norm(features)

    def _images(self, tensordict: TensorDictBase) -> dict[NestedKey, Tensor]:
        if self.image_scales is None:
            return {key: tensordict[key].to(self._dtype) / 255 for key in self._image_keys}
        scales = zip(self._image_keys, self.image_scales, strict=True)
        return {key: scale(tensordict[key]) for key, scale in scales}

    @torch.no_grad()
    def _measure_front(self, spec: Composite) -> int:
        # In training mode, batch norm would take these zeros into its statistics.
        modes = {part: part.training for part in self.modules()}
        shape = self.eval()(spec.zero((2,))).shape
        for part, training in modes.items():
            part.training = training
        require(
            len(shape) == 2,
            f"{type(self.front).__name__} must return [batch, features], not {list(shape)}.",
        )
        return shape[1]
