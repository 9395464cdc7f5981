"""Pictures of games that draw with OpenGL."""

from typing import Any

import numpy as np

from sapg_torchrl.errors import UsageError


def draw_with_opengl(game: Any) -> np.ndarray:
    """Return the picture of a game whose `render` takes a mode, as those that use pyglet do."""
    try:
        return np.ascontiguousarray(game.render(mode="rgb_array"))
    # pyglet's errors have no common base.
    except Exception as error:
        raise UsageError(
            f"The game cannot draw itself ({type(error).__name__}: {str(error).strip()}). It needs "
            "OpenGL and a display: without a screen, run the command under xvfb-run."
        ) from error
