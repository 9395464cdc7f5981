"""Splitting an iteration's time into phases, without stalling the device."""

import itertools
import time
from typing import Any

import torch


class Stopwatch:
    """Gives the time between two marks to the later mark's phase.

    On a GPU the marks are events in the stream, so a phase is charged for the work that it
    queued, and only `read` waits.
    """

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._marks: list[tuple[str, Any]] = []

    def start(self) -> None:
        """Forget all marks, and count from now."""
        self._marks.clear()
        self.mark("")

    def mark(self, phase: str) -> None:
        """End a stretch of `phase`."""
        if self._stream is None:
            self._marks.append((phase, time.perf_counter()))
        else:
            self._marks.append((phase, torch.cuda.Event(enable_timing=True)))
            self._marks[-1][1].record(self._stream)

    def read(self) -> dict[str, float]:
        """Return each phase's seconds since `start`."""
        if self._stream is not None:
            self._stream.synchronize()
        seconds: dict[str, float] = {}
        for (_, begin), (phase, end) in itertools.pairwise(self._marks):
            elapsed = end - begin if self._stream is None else begin.elapsed_time(end) / 1000
            seconds[phase] = seconds.get(phase, 0.0) + elapsed
        return seconds
