"""One iteration: collect, update, measure."""

import logging
import math
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from sapg_torchrl.collectors import BlockCollector
from sapg_torchrl.envs.hooks import curriculum, env_metrics, set_curriculum
from sapg_torchrl.errors import UsageError
from sapg_torchrl.modules import ActorCritic
from sapg_torchrl.stopwatch import Stopwatch
from sapg_torchrl.training.learner import Learner

logger = logging.getLogger(__name__)

Metrics = dict[str, float | None]
"""One iteration's figures. None stands for one that does not exist yet, or is not finite."""

_BOOTSTRAPS = (
    "Time-outs bootstrap from the final observation.",
    "Time-outs bootstrap from the observation before the step where the env loses the final one.",
)


class Trainer:
    """Iterating over it trains until the collector's `total_frames`, and yields `Metrics`.

    Args:
        model: The model that the collector and the learner's loss share.
        collector: Gives the rollouts.
        learner: Learns from them.

    Attributes:
        iteration: The number of finished iterations.
        seconds: The time that they took.
    """

    def __init__(self, model: ActorCritic, collector: BlockCollector, learner: Learner) -> None:
        self.model, self.collector, self.learner = model, collector, learner
        self.iteration, self.seconds = 0, 0.0
        # Kept here, so that a checkpoint can be written after the simulator has died.
        self._curriculum = curriculum(collector.env)
        self._env_failure: UsageError | None = None
        self._stopwatch = Stopwatch(collector.device)
        collector.on_phase_end = self._stopwatch.mark
        self._unannounced = set(_BOOTSTRAPS if learner.loss.batch_maker.bootstrap_timeouts else ())

    def __iter__(self) -> Iterator[Metrics]:
        while not self.collector.finished:
            yield self.step()

    def step(self) -> Metrics:
        """Run one iteration."""
        if self._env_failure is not None:
            raise self._env_failure
        start = time.perf_counter()
        figures = self._work()
        values = torch.stack(list(figures.values())).tolist()
        # Seven digits are all that float32 has: 0.001 is logged as such, not as 0.00100000005.
        measured: Metrics = {k: float(f"{x:.7g}") for k, x in zip(figures, values, strict=True)}
        measured |= self._episode_metrics() | self._env_metrics()
        measured |= {f"time/{phase}": x for phase, x in self._stopwatch.read().items()}
        self._announce_bootstraps()

        elapsed = time.perf_counter() - start
        self.iteration += 1
        self.seconds += elapsed
        return {
            "iteration": self.iteration,
            "frames": self.collector.frames,
            "fps": self.collector.frames_per_batch / elapsed,
            "seconds": self.seconds,
            **{k: x if x is not None and math.isfinite(x) else None for k, x in measured.items()},
        }

    def _work(self) -> dict[str, Tensor]:
        """Do the part of `step` that stays on the device, and return its figures."""
        self._stopwatch.start()
        if self.iteration == 0:
            self.model.guess_statistics(self.collector.current)
        rollout = self.collector.rollout()
        self._stopwatch.mark("policy")
        loss = self.learner.loss
        batch = loss.prepare(rollout)
        figures = self.learner.update(batch)
        self.model.update_statistics(batch)
        self._stopwatch.mark("update")
        del figures["ESS"]  # A mean over minibatches, which overstates it.
        return figures | {"ess": loss.effective_sample_size(batch), "lr": self.learner.lr}

    def state_dict(self) -> dict[str, Any]:
        """Return all that training goes on from, as tensors and plain values."""
        return {
            "iteration": self.iteration,
            "seconds": self.seconds,
            "model": self.model.state_dict(),
            "learner": self.learner.state_dict(),
            "collector": dict(self.collector.state_dict()),
            "curriculum": self._curriculum,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from `state_dict`, with new episodes."""
        self.iteration, self.seconds = state["iteration"], state["seconds"]
        self.model.load_state_dict(state["model"])
        self.learner.load_state_dict(state["learner"])
        self.collector.load_state_dict(state["collector"])
        set_curriculum(self.collector.env, state["curriculum"])
        self._curriculum = state["curriculum"]

    def _env_metrics(self) -> dict[str, float]:
        try:
            self._curriculum = curriculum(self.collector.env)
            return env_metrics(self.collector.env)
        except UsageError as error:
            # The simulator died during the update, which still counts. The next step reports it.
            self._env_failure = error
            return {}

    def _episode_metrics(self) -> Metrics:
        policies = self.collector.episodes.summary()
        return policies[0] | {
            f"policy_{policy}/{name}": value
            for policy, figures in enumerate(policies)
            for name, value in figures.items()
        }

    def _announce_bootstraps(self) -> None:
        """Say which bootstrap is in use, when the first time-out of each kind shows it."""
        seen = self.collector.episodes.timeouts.any(0).tolist()
        for message, happened in zip(_BOOTSTRAPS, seen, strict=True):
            if happened and message in self._unannounced:
                self._unannounced.remove(message)
                logger.info(message)
