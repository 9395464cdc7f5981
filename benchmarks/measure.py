"""Trainers in processes of their own, which run one iteration whenever they are told to."""

import contextlib
import dataclasses
import importlib
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from benchmarks.workloads import Job, Noise, Workload

WARM_UP = 2
"""Iterations that are not timed."""


class Run:
    """A job under way.

    Attributes:
        folder: Where it writes.
        first_iteration: Seconds from the start of its process to the end of its first iteration.
        speeds: The frames a second of each timed iteration.
        memory: The MB that it holds on the device now.
        peak: The most that it has held.
    """

    def __init__(self, job: Job, stack: contextlib.ExitStack) -> None:
        """Start the job, and warm it up. It ends when `stack` is closed."""
        self.job, self.folder = job, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.speeds: list[float] = []
        ours, theirs = socket.socketpair()
        start = time.perf_counter()
        with ours, theirs, (self.folder / "output").open("w") as output:
            description = json.dumps(dataclasses.asdict(job))
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, description, str(theirs.fileno())],
                **{"cwd": self.folder, "env": child_environment()},
                **{"stdout": output, "stderr": output, "pass_fds": [theirs.fileno()]},
            )
            self._channel = stack.enter_context(ours.makefile("rw"))
        stack.callback(process.wait)
        stack.callback(process.kill)
        self._listen()
        self.iterate()
        self.first_iteration = time.perf_counter() - start
        for _ in range(WARM_UP - 1):
            self.iterate()
        self.speeds.clear()

    @property
    def fps(self) -> float:
        """The median speed."""
        return statistics.median(self.speeds)

    def times(self, other: "Run") -> float:
        """Return how many times as fast as `other` this is: the median over the rounds."""
        return statistics.median(a / b for a, b in zip(self.speeds, other.speeds, strict=True))

    def iterate(self) -> None:
        """Run one iteration."""
        print("go", file=self._channel, flush=True)
        self.speeds.append(self.job.workload.envs * self.job.workload.horizon / self._listen())

    def _listen(self) -> float:
        report = self._channel.readline()
        if not report:
            output = (self.folder / "output").read_text().splitlines()
            raise RuntimeError("\n".join([f"{self.job} failed:", *output[-15:]]))
        seconds, self.memory, self.peak = json.loads(report)
        return seconds


@contextlib.contextmanager
def measured(jobs: Mapping[str, Job], rounds: int, *, in_turns: bool) -> Iterator[dict[str, Run]]:
    """Time `rounds` iterations of each job. One that fails to start is reported and left out.

    With `in_turns` all stay in memory and alternate, so a machine whose speed drifts treats them
    alike. Otherwise each ends before the next starts.
    """
    runs: dict[str, Run] = {}
    with contextlib.ExitStack() as stack:
        for name, job in jobs.items():
            try:
                runs[name] = Run(job, stack)
            except RuntimeError as error:
                print(error, file=sys.stderr)
                continue
            if not in_turns:
                for _ in range(rounds):
                    runs[name].iterate()
                stack.close()
        for run in [*runs.values()] * (rounds if in_turns else 0):
            # The last one's threads spin for a moment before they sleep.
            time.sleep(0.05)
            run.iterate()
        yield runs


def child_environment() -> dict[str, str]:
    """Return variables with which a process finds the benchmarks from any folder."""
    return {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parent.parent)}


def _megabytes(device: str) -> list[float]:
    """Return the memory held now, and at most."""
    if device != "cpu":
        held = torch.cuda.memory_reserved(device), torch.cuda.max_memory_reserved(device)
        return [size / 2**20 for size in held]
    # getrusage would count the parent's memory too, which Linux carries over to a new program.
    status = dict(re.findall(r"(Vm\w+):\s*(\d+)", Path("/proc/self/status").read_text()))
    return [int(status[field]) / 2**10 for field in ("VmRSS", "VmHWM")]


def _work(description: dict, descriptor: int) -> None:
    job = Job(**description | {"workload": Workload(**description["workload"])})
    channel = socket.socket(fileno=descriptor).makefile("rw")
    began = time.perf_counter()

    def report_and_wait() -> None:
        nonlocal began
        if job.device != "cpu":
            torch.cuda.synchronize(job.device)
        seconds = time.perf_counter() - began
        print(json.dumps([seconds, *_megabytes(job.device)]), file=channel, flush=True)
        if not channel.readline():
            sys.exit()
        began = time.perf_counter()

    trainer = importlib.import_module(f"benchmarks.trainers.{job.trainer}")
    trainer.train(job, Noise(job, report_and_wait))


if __name__ == "__main__":
    _work(json.loads(sys.argv[1]), int(sys.argv[2]))
