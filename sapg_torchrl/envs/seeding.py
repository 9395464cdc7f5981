"""Seeds for simulators that give env i the seed `seed + i`."""

import numpy as np


def spread(seed: int) -> int:
    """Scatter nearby seeds, so that runs with seeds 0 and 1 do not share all but one env."""
    return int(np.random.SeedSequence(seed).generate_state(1)[0]) >> 2
