"""A run folder's config and metrics, read as they are at this moment."""

import dataclasses
import json
import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sapg_torchrl.errors import UsageError
from sapg_torchrl.run_format import CONFIG, METRICS, flat_options


class NoRunError(UsageError):
    """A path is not a run folder."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} is no run: {reason}.")
        self.path = path


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """What a run has logged.

    Attributes:
        path: Its folder.
        name: What a report calls it.
        config: Its options by their dotted names, such as `algo.lr`.
        metrics: For each key a value an iteration, which is NaN where there is none.
        bad_lines: How many whole lines of its metrics could not be read.
    """

    path: Path
    name: str
    config: dict[str, Any] = dataclasses.field(repr=False)
    metrics: dict[str, np.ndarray] = dataclasses.field(repr=False)
    bad_lines: int = 0

    @property
    def seed(self) -> Any:
        return self.config.get("seed")

    @property
    def frames(self) -> int:
        return int(self.metrics["frames"].max(initial=0))

    @property
    def seconds(self) -> float:
        return float(self.curve("seconds")[1].max(initial=0))

    @property
    def max_frames(self) -> int | None:
        try:
            return max(int(float(self.config["max_frames"])), 1)
        except (KeyError, TypeError, ValueError, OverflowError):
            return None

    @property
    def solved(self) -> bool:
        """Whether it stopped on reaching its `stop_score`."""
        return "solved" in self.metrics and bool(np.nan_to_num(self.metrics["solved"][-1]))

    @property
    def finished(self) -> bool:
        """Whether it is solved, or has its `max_frames`."""
        return self.solved or (self.max_frames is not None and self.frames >= self.max_frames)

    def curve(self, metric: str, x: str = "frames") -> tuple[np.ndarray, np.ndarray]:
        """Return `x` and `metric` at the iterations that have both."""
        if metric not in self.metrics or x not in self.metrics:
            return np.empty(0), np.empty(0)
        known = np.isfinite(self.metrics[x]) & np.isfinite(self.metrics[metric])
        return self.metrics[x][known], self.metrics[metric][known]

    def score(self, metric: str, last: float = 0.1) -> float | None:
        """Return the mean over the `last` share of the frames, or else the latest value if any."""
        frames, values = self.curve(metric)
        if not len(values):
            return None
        # As a difference, since 1 - last would round an iteration into the share or out of it.
        end = values[self.frames - frames < round(last * self.frames)]
        return float(end.mean() if len(end) else values[-1])

    def until(self, max_frames: float) -> "Run":
        """Return the run as it would be had it been given at most `max_frames`."""
        limit = max(int(min(max_frames, self.max_frames or math.inf)), 1)
        rows = int(np.searchsorted(self.metrics["frames"], limit)) + 1
        metrics = {key: values[:rows] for key, values in self.metrics.items()}
        config = self.config | {"max_frames": limit}
        return dataclasses.replace(self, config=config, metrics=metrics)


Groups = Mapping[str, Sequence[Run]]
"""Runs by label. Those of one label are seeds of one experiment."""


def read_run(folder: Path | str, defaults: Mapping[str, Any] | None = None) -> Run:
    """Read a run, finished or not. `defaults`, nested or dotted, fill in options that it lacks."""
    path = Path(folder).expanduser()
    try:
        if not path.is_dir():
            raise NoRunError(path, "it is not a folder" if path.exists() else "it does not exist")
        if missing := [name for name in (CONFIG, METRICS) if not (path / name).is_file()]:
            raise NoRunError(path, f"it has no {' and no '.join(missing)}")
        config = _read_config(path)
        with (path / METRICS).open("rb") as lines:
            metrics, bad_lines = _read_metrics(lines)
    except OSError as error:
        raise NoRunError(path, f"it cannot be read ({error.strerror})") from error
    name = path.resolve().name if path.name in ("", "..") else path.name
    return Run(path, name, flat_options(defaults or {}) | flat_options(config), metrics, bad_lines)


def _read_config(folder: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load((folder / CONFIG).read_bytes())
    except (yaml.YAMLError, ValueError) as error:
        raise NoRunError(folder, f"its {CONFIG} is not plain YAML") from error
    if not (isinstance(config, dict) and isinstance(config.get("task"), dict)):
        raise NoRunError(folder, f"its {CONFIG} names no task")
    return config


def _read_metrics(lines: Iterable[bytes]) -> tuple[dict[str, np.ndarray], int]:
    """Return the columns, and the count of bad lines. A torn last line does not count."""
    columns, rows, bad_lines = {"frames": array("d")}, 0, 0
    for line in lines:
        figures = _figures(line)
        if not math.isfinite(figures.get("frames", math.nan)):
            bad_lines += line.endswith(b"\n") and not line.isspace()
            continue
        for key in figures.keys() - columns.keys():
            columns[key] = array("d", [math.nan]) * rows
        for key, column in columns.items():
            column.append(figures.get(key, math.nan))
        rows += 1
    # Where iterations were run again, the later lines hold.
    frames = np.array(columns["frames"])
    least_to_come = np.minimum.accumulate(np.append(frames, np.inf)[::-1])[::-1][1:]
    return {key: np.array(x)[frames < least_to_come] for key, x in columns.items()}, bad_lines


def _figures(line: bytes) -> dict[str, float]:
    try:
        pairs = json.loads(line).items()
        return {key: float(x) if isinstance(x, int | float) else math.nan for key, x in pairs}
    except (ValueError, AttributeError, OverflowError):
        return {}
