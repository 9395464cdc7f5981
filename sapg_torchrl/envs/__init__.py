"""Batched simulators as TorchRL envs."""

from sapg_torchrl.envs.simulator import ResetStyle, SimulatorEnv, SimulatorStep

__all__ = ["ResetStyle", "SimulatorEnv", "SimulatorStep"]
