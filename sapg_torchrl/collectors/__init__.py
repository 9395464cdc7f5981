"""The block-aware collector."""

from sapg_torchrl.collectors.block import BlockCollector
from sapg_torchrl.collectors.episodes import EpisodeStats

__all__ = ["BlockCollector", "EpisodeStats"]
