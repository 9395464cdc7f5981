"""Isaac Lab 2.x and 3.0."""

from sapg_torchrl.envs.isaaclab.env import IsaacLabEnv

__all__ = ["IsaacLabEnv"]
