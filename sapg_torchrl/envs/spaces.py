"""Gymnasium's spaces as TorchRL specs, for the spaces that the model supports."""

from collections.abc import Mapping
from typing import Any

import torch
from torchrl.data import Bounded, Categorical, Composite, TensorSpec, Unbounded

from sapg_torchrl import keys
from sapg_torchrl.errors import UsageError, import_extra


def by_role(observation: Any) -> dict[str, Any]:
    """File an observation, or its spec, under "observation".

    Brax's and MuJoCo Playground's tasks call the actor's part "state" and the critic's
    "privileged_state". Those two are told apart, or the actor would read both.
    """
    names = observation.keys() if isinstance(observation, Mapping | Composite) else ()
    if set(names) == {"state", "privileged_state"}:
        return {
            keys.OBSERVATION: observation["state"],
            keys.CRITIC_OBSERVATION: observation["privileged_state"],
        }
    return {keys.OBSERVATION: observation}


def observation_spec(space: Any) -> Composite:
    """Return one env's observation spec. A `Dict` space is nested under "observation"."""
    spaces = import_extra("gymnasium", "gymnasium").spaces

    def convert(space: Any) -> TensorSpec:
        if isinstance(space, spaces.Dict):
            return Composite({name: convert(part) for name, part in space.items()})
        if isinstance(space, spaces.Box | spaces.MultiBinary):
            dtype = torch.uint8 if space.dtype == "uint8" else torch.float32
            return Unbounded(torch.Size(space.shape), dtype=dtype)
        if isinstance(space, spaces.Discrete) and space.start == 0:
            return Categorical(int(space.n))
        raise UsageError(
            f"The observation space {space} is not supported. Use Box, MultiBinary, Discrete from "
            "0 or a Dict of those; gymnasium.wrappers.FlattenObservation makes a Box of any space."
        )

    return Composite({keys.OBSERVATION: convert(space)})


def action_spec(space: Any) -> TensorSpec:
    """Return one env's action spec."""
    spaces = import_extra("gymnasium", "gymnasium").spaces
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        low, high = torch.tensor(space.low).float(), torch.tensor(space.high).float()
        return Bounded(low, high, torch.Size(space.shape), dtype=torch.float32)
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return Categorical(int(space.n))
    raise UsageError(
        f"The action space {space} is not supported. Wrap the env so that it takes a "
        "floating-point Box, or a Discrete from 0."
    )
