"""The folder that holds a run."""

import contextlib
import itertools
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

from sapg_torchrl.errors import UsageError, require
from sapg_torchrl.training.trainer import Metrics


class RunFolder:
    """`config.yaml`, `metrics.jsonl` and `checkpoints/`. Nothing in it depends on its location."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"

    @classmethod
    def new(cls, parent: Path, name: str) -> "RunFolder":
        """Create a folder that no other run has, even one started in the same second."""
        stem = re.sub(r"[^\w.-]", "_", name) + time.strftime("_%Y-%m-%d_%H-%M-%S")
        for suffix in itertools.chain([""], (f"_{n}" for n in itertools.count(2))):
            path = parent / (stem + suffix)
            try:
                path.mkdir(parents=True)
                break
            except OSError as error:
                if not (isinstance(error, FileExistsError) and path.exists()):
                    raise _unwritable(path, error) from error
        return cls(path)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Be the folder's only writer. If it is made here and gets no run, it is removed again."""
        lock_file, made_here = self.path / ".lock", not self.path.exists()
        lock = filelock.FileLock(lock_file)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except filelock.Timeout as error:
            raise UsageError(
                f"Another process is training in {self.path}. Stop it, or choose another run_dir."
            ) from error
        except OSError as error:
            raise _unwritable(self.path, error) from error
        try:
            yield
        finally:
            if made_here and list(self.path.glob("*")) == [lock_file]:
                lock_file.unlink()
                self.path.rmdir()
            lock.release()

    def checkpoint_path(self, iteration: int) -> Path:
        """Return where an iteration's checkpoint goes."""
        return self.checkpoints / f"{iteration:08d}.pt"

    def latest_checkpoint(self) -> Path | None:
        """Return the checkpoint of the highest iteration, if there is one."""
        numbered = [path for path in self.checkpoints.glob("*.pt") if path.stem.isdecimal()]
        return max(numbered, key=lambda path: int(path.stem), default=None)

    def begin(self, config: str, iteration: int) -> None:
        """Write the config, and drop the metrics after `iteration`, as they will be redone."""
        self.checkpoints.mkdir(exist_ok=True)
        partial = self.config.with_suffix(".partial")
        partial.write_text(config, encoding="utf-8")
        partial.replace(self.config)
        with self.metrics.open("a+b") as file:
            file.seek(0)
            kept = itertools.takewhile(lambda line: _iteration_of(line) <= iteration, file)
            file.truncate(sum(map(len, kept)))

    def log(self, metrics: Metrics) -> None:
        """Append a line to `metrics.jsonl`."""
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics, allow_nan=False) + "\n")


def find_checkpoint(location: Path | str) -> Path:
    """Return `location` if it is a file, or the latest checkpoint of the run folder that it is."""
    path = Path(location).expanduser()
    require(path.exists(), f"There is no checkpoint at {path}. Name a .pt file or a run folder.")
    if path.is_file():
        return path
    latest = RunFolder(path.parent if path.name == "checkpoints" else path).latest_checkpoint()
    if latest is None:
        raise UsageError(f"{path} holds no checkpoint. Name a .pt file or a run folder.")
    return latest


def _iteration_of(line: bytes) -> float:
    """Return a line's iteration, or infinity for one that a crash tore."""
    try:
        return json.loads(line)["iteration"] if line.endswith(b"\n") else float("inf")
    except ValueError:
        return float("inf")


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot write the run to {path}: {error.strerror}. Set another run_dir.")
