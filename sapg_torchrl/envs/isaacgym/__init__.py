"""IsaacGymEnvs' tasks, in this process or behind a worker in Isaac Gym's own Python."""

from sapg_torchrl.envs.isaacgym.env import IsaacGymEnv

__all__ = ["IsaacGymEnv"]
