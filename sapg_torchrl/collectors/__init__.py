"""The block-aware collector."""

from sapg_torchrl.collectors.block import BlockCollector
from sapg_torchrl.collectors.episodes import EpisodeStats
from sapg_torchrl.collectors.guard import NumberGuard

__all__ = ["BlockCollector", "EpisodeStats", "NumberGuard"]
