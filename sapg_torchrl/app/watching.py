"""Showing an env's pictures in a window, or filming them."""

import os
from pathlib import Path

import numpy as np
from torchrl.envs import EnvBase

from sapg_torchrl.app.gif import GifRecorder
from sapg_torchrl.envs import hooks
from sapg_torchrl.errors import UsageError, import_extra, require

_CODECS = {".mp4": "libx264", ".webm": "libvpx-vp9"}


class VideoRecorder(GifRecorder):
    """Saves through FFmpeg, in the format of the file's suffix."""

    suffixes = tuple(_CODECS)

    def __init__(self, path: Path, seconds: float) -> None:
        super().__init__(path, seconds)
        self._ffmpeg = import_extra("imageio_ffmpeg", "watch")

    def _write(self) -> None:
        # FFmpeg would keep quiet about a file that it cannot write.
        self.path.touch()
        writer = self._ffmpeg.write_frames(
            str(self.path.resolve()),
            self._frames[0].size,
            fps=self._fps,
            codec=_CODECS[self.path.suffix.lower()],
            macro_block_size=2,
        )
        writer.send(None)
        for frame in self._frames:
            writer.send(frame.convert("RGB").tobytes())
        writer.close()


def make_recorder(path: Path, seconds: float) -> GifRecorder:
    """Return the recorder for the file's suffix."""
    return (GifRecorder if path.suffix.lower() == ".gif" else VideoRecorder)(path, seconds)


class Window:
    """Shows each step in real time. Closing it interrupts the command, as Ctrl-C does."""

    def __init__(self, title: str) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._pygame = pygame = import_extra("pygame", "watch")
        remedy = "Write a file instead, with video=play.mp4."
        try:
            pygame.display.init()
        except pygame.error as error:
            raise UsageError(f"Cannot open a window: {error}. {remedy}") from error
        # With no display, SDL quietly draws to nowhere.
        unseen = pygame.display.get_driver() in ("offscreen", "dummy")
        require(
            not unseen or "SDL_VIDEODRIVER" in os.environ,
            f"headless=false needs a display, and there is none. {remedy}",
        )
        pygame.display.set_caption(title)
        self._clock = pygame.time.Clock()

    def capture(self, env: EnvBase) -> None:
        """Show env 0, and wait until its next step is due."""
        pygame, picture = self._pygame, hooks.picture(env)
        picture = np.dstack([picture] * 3) if picture.ndim == 2 else picture[..., :3]
        screen = pygame.display.get_surface() or pygame.display.set_mode(picture.shape[1::-1])
        screen.blit(pygame.surfarray.make_surface(picture.swapaxes(0, 1)), (0, 0))
        pygame.display.flip()
        if pygame.event.get(pygame.QUIT):
            raise KeyboardInterrupt
        pygame.event.clear()
        self._clock.tick(hooks.render_fps(env))

    def close(self) -> None:
        """Close the window."""
        self._pygame.display.quit()
