"""Recording an env to a GIF."""

import math
from pathlib import Path

from PIL import Image
from torchrl.envs import EnvBase

from sapg_torchrl.envs import hooks
from sapg_torchrl.errors import UsageError, require

# Browsers slow down a GIF whose frames last under 20 ms.
_HIGHEST_FPS = 50


class GifRecorder:
    """Keeps the first `seconds` of what an env's `render` draws, and saves it in real time."""

    suffixes: tuple[str, ...] = (".gif",)

    def __init__(self, path: Path, seconds: float) -> None:
        self.path, self.seconds = path.expanduser(), seconds
        require(
            path.suffix.lower() in self.suffixes,
            f"gif must name a .gif file, and video a .gif, .mp4 or .webm file, not {path}.",
        )
        require(self.path.parent.is_dir(), f"Cannot write {path}: create its folder first.")
        self._frames: list[Image.Image] = []
        self._steps, self._fps = 0, 30.0

    def capture(self, env: EnvBase) -> None:
        """Count one env step, and keep its picture if one is due."""
        steps_per_second = hooks.render_fps(env)
        stride = math.ceil(steps_per_second / _HIGHEST_FPS)
        self._fps = steps_per_second / stride
        if self._steps % stride == 0 and len(self._frames) < self.seconds * self._fps:
            self._frames.append(Image.fromarray(hooks.picture(env)))
        self._steps += 1

    def save(self) -> None:
        """Write the file."""
        try:
            self._write()
        except OSError as error:
            raise UsageError(f"Cannot write {self.path}: {error.strerror or error}.") from error

    def _write(self) -> None:
        first, *rest = self._frames
        duration = 10 * round(100 / self._fps)
        first.save(self.path, save_all=True, append_images=rest, duration=duration, loop=0)
