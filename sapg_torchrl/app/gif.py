"""Recording an env to a GIF."""

import math
from pathlib import Path

import numpy as np
from PIL import Image
from torchrl.envs import EnvBase

from sapg_torchrl.envs.hooks import optional
from sapg_torchrl.errors import UsageError, require

# Browsers slow down a GIF whose frames last under 20 ms.
_HIGHEST_FPS = 50


class GifRecorder:
    """Keeps the first `seconds` of what an env's `render` draws, and saves it in real time."""

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds = path.expanduser(), seconds
        require(path.suffix.lower() == ".gif", f"gif must name a .gif file, not {path}.")
        require(self.path.parent.is_dir(), f"Cannot write {path}: create its folder first.")
        self._frames: list[Image.Image] = []
        self._steps, self._fps = 0, 30.0

    def capture(self, env: EnvBase) -> None:
        """Count one env step, and keep its picture if one is due."""
        require(
            optional(env, "render") is not None,
            "This env has no render method, so gif cannot be used.",
        )
        steps_per_second = optional(env, "render_fps") or 30.0
        stride = math.ceil(steps_per_second / _HIGHEST_FPS)
        self._fps = steps_per_second / stride
        if self._steps % stride == 0 and len(self._frames) < self.seconds * self._fps:
            picture = np.asarray(env.render())
            require(
                picture.dtype == np.uint8, "For gif, the env's render must return a uint8 image."
            )
            self._frames.append(Image.fromarray(picture))
        self._steps += 1

    def save(self) -> None:
        """Write the file."""
        first, *rest = self._frames
        try:
            duration = 10 * round(100 / self._fps)
            first.save(self.path, save_all=True, append_images=rest, duration=duration, loop=0)
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror}.") from error
