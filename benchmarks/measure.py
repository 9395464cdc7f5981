"""Running one job in a fresh process, and the figures that come of it."""

import collections
import dataclasses
import importlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.workloads import Job, Noise, Workload

ROOT = Path(__file__).resolve().parent.parent
WARM_UP = 2
"""Iterations that are not timed. The last one is not either, as nothing marks its end."""


@dataclasses.dataclass(frozen=True)
class Result:
    """What a job measured.

    Attributes:
        speeds: Frames a second, for each timed iteration.
        first_iteration: Seconds from the start of the process to the end of its first iteration.
        peak: The most memory held, in MB.
        memory: The memory held at each iteration.
        profile: Each kind of operation's share of a traced iteration, if one was asked for.
    """

    speeds: list[float]
    first_iteration: float
    peak: float
    memory: list[float]
    profile: dict[str, float]

    @property
    def fps(self) -> float:
        """The median speed."""
        return statistics.median(self.speeds)


def child_environment(**more: str) -> dict[str, str]:
    """Return variables with which a process finds the benchmarks from any folder."""
    return {**os.environ, "PYTHONPATH": str(ROOT), **more}


def measure(job: Job, *, profile: bool = False) -> Result:
    """Run a job, or raise `RuntimeError` with its last output."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.time()
        done = subprocess.run(
            [sys.executable, "-m", __name__, json.dumps(dataclasses.asdict(job))],
            cwd=folder,
            env=child_environment(**({"BENCHMARK_PROFILE": "1"} if profile else {})),
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            raise RuntimeError("\n".join(done.stderr.splitlines()[-15:]))
        times, memory, peak = json.loads(Path(folder, "result.json").read_text())
        shares = _shares(Path(folder, "run/trace.json")) if profile else {}
    frames = job.workload.envs * job.workload.horizon
    speeds = [frames / (end - begin) for begin, end in itertools.pairwise(times[WARM_UP:])]
    return Result(speeds, times[1] - start, peak, memory, shares)


def best_flops(device: str) -> float:
    """Return the best rate of fp32 matrix products that this machine shows, in FLOP/s."""
    rows = 4096 if device == "cpu" else 65536
    x, weight = torch.randn(rows, 768, device=device), torch.randn(1024, 768, device=device)
    out = x @ weight.T
    ways = [lambda: torch.mm(x, weight.T, out=out)]
    if device == "cpu" and torch.backends.mkldnn.is_available():
        ways.append(lambda: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], ""))
    seconds = []
    for way in ways * 20:
        start = time.perf_counter()
        way()[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * x.numel() * len(weight) / min(seconds)


def _shares(trace: Path) -> dict[str, float]:
    """Split a traced iteration by what ran: on a GPU its kernels, otherwise the host's calls."""
    events = [e for e in json.loads(trace.read_text())["traceEvents"] if e.get("ph") == "X"]
    whole = max(e["dur"] for e in events if e["name"].startswith("ProfilerStep"))
    spent: dict[str, float] = collections.defaultdict(float)
    for event in events:
        name = event["name"]
        if event.get("cat") == "kernel":
            spent["matrix products" if "gemm" in name else "other kernels"] += event["dur"]
    if not spent:
        graphs = [e for e in events if "Call CompiledFxGraph" in e["name"]]
        for event in events:
            if event["name"] in ("aten::mm", "aten::addmm", "aten::bmm"):
                spent["matrix products"] += event["dur"]
                if any(g["ts"] <= event["ts"] < g["ts"] + g["dur"] for g in graphs):
                    spent["other compiled code"] -= event["dur"]
            elif event["name"].startswith("Optimizer.step"):
                spent["Adam"] += event["dur"]
        spent["other compiled code"] += sum(graph["dur"] for graph in graphs)
    spent["the rest"] = whole - sum(spent.values())
    return {name: duration / whole for name, duration in spent.items()}


def _work(description: dict) -> None:
    job = Job(**description | {"workload": Workload(**description["workload"])})
    sim = Noise(job)
    importlib.import_module(f"benchmarks.trainers.{job.trainer}").train(job, sim)
    Path("result.json").write_text(json.dumps([sim.times, sim.megabytes, sim.peak_megabytes()]))


if __name__ == "__main__":
    _work(json.loads(sys.argv[1]))
