"""Which checkpoints a run folder keeps."""

import contextlib
import logging
import os
import shutil
from typing import Any

from sapg_torchrl.errors import UsageError
from sapg_torchrl.files import PARTIAL
from sapg_torchrl.training.checkpoints import save_checkpoint
from sapg_torchrl.training.run_folder import RunFolder

logger = logging.getLogger(__name__)


class CheckpointKeeper:
    """Saves checkpoints, and keeps the latest few and the one with the best score.

    TorchRL's `CheckpointRotation` does this for its own format only.

    Args:
        folder: A run folder that has begun.
        keep: How many of the latest to keep. None keeps all.
        resumed: The checkpoint that the run goes on from, if any.
    """

    def __init__(
        self, folder: RunFolder, *, keep: int | None, resumed: dict[str, Any] | None = None
    ) -> None:
        self.folder, self.keep = folder, keep
        self.best: dict[str, Any] | None = None if resumed is None else resumed.get("best")
        if self.best is not None and not folder.checkpoint_path(self.best["iteration"]).exists():
            self.best = None
        self._tidy()

    def save(self, contents: dict[str, Any], score: float | None, *, last: bool = False) -> None:
        """Save an iteration's state. Failing to is an error if it is the `last`, else a warning."""
        path, best = self.folder.checkpoint_path(contents["iteration"]), self.best
        if score is not None and (best is None or score >= best["score"]):
            best = {"iteration": contents["iteration"], "score": score}
        try:
            self.folder.sync()
            save_checkpoint(path, contents | {"best": best})
        except OSError as error:
            latest = self.folder.latest_checkpoint()
            message = f"Cannot write the checkpoint {path}: {error.strerror}. " + (
                f"The latest one is still {latest.name}." if latest else "The run has none yet."
            )
            if last:
                raise UsageError(f"{message} Free some space and run the command again.") from error
            logger.warning("%s Training goes on.", message)
            return
        self.best = best
        self._tidy()

    def _tidy(self) -> None:
        best = None if self.best is None else self.folder.checkpoint_path(self.best["iteration"])
        link, partial = self.folder.best, self.folder.best.with_suffix(f".pt{PARTIAL}")
        try:
            for path in self.folder.all_checkpoints()[: -self.keep if self.keep else 0]:
                if path != best:
                    path.unlink()
            if best is None:
                link.unlink(missing_ok=True)
            elif not (link.exists() and link.samefile(best)):
                try:
                    os.link(best, partial)
                except OSError:
                    shutil.copyfile(best, partial)
                partial.replace(link)
        except OSError as error:
            logger.warning("Cannot tidy the checkpoints: %s.", error)
            with contextlib.suppress(OSError):
                partial.unlink()
