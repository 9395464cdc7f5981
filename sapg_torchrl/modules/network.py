"""The options that shape a trunk."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torchrl.data import Composite

from sapg_torchrl.errors import require, suggest
from sapg_torchrl.modules.encoder import ObservationEncoder, is_image
from sapg_torchrl.modules.fronts import Branches, Convolutions, FrontFactory, own_front
from sapg_torchrl.modules.layers import initialize
from sapg_torchrl.modules.recurrent import Recurrent
from sapg_torchrl.modules.trunk import Trunk
from sapg_torchrl.options import NetworkConfig

_FRONTS = ("cnn", "branches", "module")


@dataclass
class Network(NetworkConfig):
    """One trunk's layers: a normaliser, at most one front, and an MLP with an optional RNN.

    Its fields are the options of `NetworkConfig`. Here `module` may also be the class itself.

    Examples:
        >>> Network(mlp=[64], rnn="gru").for_critic({"rnn": None}, own=None).mlp
        [64]
    """

    def for_critic(self, changes: Mapping[str, Any], own: Composite | None) -> "Network":
        """Return the critic's network. It inherits no front if it has one, or its `own` inputs."""
        known = [name for name in vars(self) if name != "rnn_keep_memory"]
        for name in changes:
            require(name in known, f"The critic has no option {name!r}.{suggest(name, known)}")
        inherits = own is None and not any(changes.get(name) for name in _FRONTS)
        cleared = {} if inherits else dict.fromkeys((*_FRONTS, "split_at"))
        return replace(self, **{**cleared, **changes})

    def build(self, spec: Composite, *, vector_size: int, state_key: str) -> Trunk:
        """Return a new trunk that reads `spec`."""
        encoder = ObservationEncoder(
            spec,
            normalize=self.normalize_observation,
            clip=self.observation_clip,
            std_offset=self.observation_std_offset,
            raw_clip=self.raw_observation_clip,
            scale_images=self.scale_images,
            standardize_images=self.standardize_images,
            front=self._front(spec),
        )
        trunk = Trunk(encoder, self, vector_size=vector_size, state_key=state_key)
        if self.initializer is not None:
            parts = [trunk.layers, *([] if self.module else [encoder])]
            parts += [] if isinstance(trunk.first, Recurrent) else [trunk.first]
            layers = [layer for part in parts for layer in part.modules()]
            initialize(layers, self.initializer, self.initializer_gain)
        return trunk

    def _front(self, spec: Composite) -> FrontFactory | None:
        chosen = [name for name in _FRONTS if getattr(self, name)]
        require(
            len(chosen) <= 1,
            f"{' and '.join(chosen)} cannot be combined, as each reads the whole observation. "
            "Keep one; a module of your own can hold the others.",
        )
        require(self.split_at is None or bool(self.branches), "split_at needs branches.")
        if self.module:
            return functools.partial(own_front, module=self.module, kwargs=self.module_kwargs)
        if self.branches:
            return functools.partial(
                Branches, widths=self.branches, split_at=self.split_at, activation=self.activation
            )
        if self.cnn or any(map(is_image, spec.values(True, True))):
            return functools.partial(
                Convolutions,
                layers=self.cnn,
                channels=self.cnn_channels,
                residual=self.cnn_residual,
                activation=self.cnn_activation,
            )
        return None
