"""Pictures from the simulators that draw through MuJoCo."""

from collections.abc import Callable

import numpy as np

from sapg_torchrl.errors import UsageError


def draw_with_mujoco(draw: Callable[[], np.ndarray]) -> np.ndarray:
    """Return what `draw` does, or say how to give MuJoCo the OpenGL that it lacks."""
    try:
        return draw()
    except Exception as error:  # Each of its back ends fails in its own way.
        raise UsageError(
            f"MuJoCo cannot draw here: {error}\nWith no display, set MUJOCO_GL=egl on a GPU, or "
            "MUJOCO_GL=osmesa."
        ) from error
