"""One actor-critic for all policies, and its layers."""

from sapg_torchrl.modules.actor_critic import ActorCritic
from sapg_torchrl.modules.normalization import RunningNorm

__all__ = ["ActorCritic", "RunningNorm"]
