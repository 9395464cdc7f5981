"""Batched simulators as TorchRL envs. Each imports its simulator only when it is built."""

from sapg_torchrl.envs.envpool import EnvPoolEnv
from sapg_torchrl.envs.gymnasium import GymnasiumEnv
from sapg_torchrl.envs.planar import PlanarHandEnv
from sapg_torchrl.envs.simulator import ResetStyle, SimulatorEnv, SimulatorStep

__all__ = [
    "EnvPoolEnv",
    "GymnasiumEnv",
    "PlanarHandEnv",
    "ResetStyle",
    "SimulatorEnv",
    "SimulatorStep",
]
