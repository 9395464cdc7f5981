"""What every trainer is asked to do, and the env that times it."""

import dataclasses
import itertools
import re
import time
from pathlib import Path

import torch
from torch import Tensor


@dataclasses.dataclass(frozen=True)
class Workload:
    """Sizes that all trainers share. A minibatch has four rows an env, as in the paper."""

    envs: int
    observations: int
    actions: int
    mlp: tuple[int, ...]
    lstm: int
    horizon: int
    epochs: int

    @property
    def minibatches(self) -> int:
        """Optimiser steps an epoch."""
        return self.horizon // 4

    @property
    def flops_per_frame(self) -> int:
        """PPO's matrix products: a pass to act, and one forward and two back in each epoch."""
        widths = [self.lstm or self.observations, *self.mlp, self.actions + 1]
        recurrent = 4 * self.lstm * (self.observations + self.lstm)
        weights = recurrent + sum(a * b for a, b in itertools.pairwise(widths))
        return 2 * weights * (1 + 3 * self.epochs)


WORKLOADS = {
    "small": Workload(1536, 32, 4, (128, 128), lstm=0, horizon=16, epochs=4),
    "hand": Workload(1536, 88, 16, (512, 256, 128), lstm=0, horizon=8, epochs=5),
    "kuka": Workload(384, 110, 23, (768, 512, 256), lstm=768, horizon=16, epochs=2),
}


@dataclasses.dataclass(frozen=True)
class Job:
    """One trainer on one workload."""

    trainer: str
    workload: Workload
    device: str
    iterations: int
    blocks: int = 1
    compile: bool = True
    precision: str = "fp32"


class Noise:
    """An env that costs next to nothing, and notes the time and memory as each rollout starts."""

    PERIOD = 7

    def __init__(self, job: Job) -> None:
        self.job, self.steps = job, 0
        size, device = job.workload, job.device
        self.frames = torch.randn(self.PERIOD, size.envs, size.observations, device=device)
        self.endings = torch.rand(self.PERIOD, size.envs, device=device) < 0.01
        self.times: list[float] = []
        self.megabytes: list[float] = []

    def observe(self) -> Tensor:
        """Return the present observations."""
        return self.frames[self.steps % self.PERIOD].clone()

    def step(self, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return observations, rewards and done flags."""
        if self.steps % self.job.workload.horizon == 0:
            self.megabytes.append(self._in_use())
            self.times.append(time.time())
        self.steps += 1
        return (
            self.observe(),
            -action[:, 0].square(),
            self.endings[self.steps % self.PERIOD].clone(),
        )

    def peak_megabytes(self) -> float:
        """Return the most memory that the process has held on the device."""
        if self.frames.is_cuda:
            return torch.cuda.max_memory_reserved() / 2**20
        return _status_megabytes("VmHWM")

    def _in_use(self) -> float:
        if self.frames.is_cuda:
            torch.cuda.synchronize()
            return torch.cuda.memory_reserved() / 2**20
        return _status_megabytes("VmRSS")


def _status_megabytes(field: str) -> float:
    # getrusage would count the parent's memory too, which Linux carries over to a new program.
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kilobytes) / 2**10
