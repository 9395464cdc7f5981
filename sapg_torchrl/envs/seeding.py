"""Seeding, for the process and for simulators."""

import random

import numpy as np
import torch


def seed_everything(seed: int) -> None:
    """Seed the global generators, which users' envs may draw from too."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def spread(seed: int) -> int:
    """Scatter nearby seeds. Where env i gets `seed + i`, runs 0 and 1 would share most envs."""
    return int(np.random.SeedSequence(seed).generate_state(1)[0]) >> 2
