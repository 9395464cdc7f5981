"""Envs that can be restored, that are slow, or that give bad numbers."""

import hashlib
import os
import random
import time
from pathlib import Path

import numpy as np
import torch
from torchrl.data import Bounded, Composite, Unbounded
from torchrl.envs import CatFrames, StepCounter

from sapg_torchrl.envs import ResetStyle, SimulatorEnv, SimulatorStep
from tests.support import Walk


class Noisy(Walk):
    """Can be restored, and draws from all three global generators and from one of its own."""

    def __init__(self, seed=0, **options):
        super().__init__(**options)
        self.generator = np.random.default_rng(seed)
        self.tilt = self.generator.random()

    def _step(self, tensordict):
        own = self.generator.random() * self.tilt
        self.position = self.position + 0.1 * (random.random() + np.random.rand() - own)
        self.position = self.position + 0.1 * torch.randn_like(self.position)
        return super()._step(tensordict)

    def state_dict(self):
        state = self.generator.bit_generator.state
        return {"clock": self.clock.numpy(), "position": self.position, "generator": state}

    def load_state_dict(self, state):
        self.clock, self.position = torch.from_numpy(state["clock"]), state["position"]
        self.generator.bit_generator.state = state["generator"]


def transformed(**options):
    env = Noisy(**options, lengths=[100]).append_transform(StepCounter(7))
    return env.append_transform(CatFrames(2, -1, in_keys=["observation"]))


class Opaque(Noisy):
    def state_dict(self):
        return {"generator": self.generator}


class Slow(Walk):
    """A batch of N envs gets stuck, and says so, if there is a file "slowN". Or rank R, "deafR"."""

    def _step(self, tensordict):
        if Path(f"slow{self.batch_size[0]}").exists():
            Path("stuck").touch()
            time.sleep(600)
        if Path(f"deaf{os.environ.get('RANK')}").exists():
            Path("stuck").touch()
            # No signal handler runs until this returns, as in a simulator's own code.
            hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
        return super()._step(tensordict)


class Scripted(SimulatorEnv):
    """Observes unit noise about 10 times its rank, and pays its rank plus `pay`, or less a^2.

    From step `at` to step `until`, the envs in `rows` have `value` in `field`.
    """

    def __init__(
        self, num_envs, device, seed, field=None, value="nan", at=0, until=None, rows=(17,), pay=()
    ):
        pair = Unbounded((2,))
        super().__init__(
            num_envs=num_envs,
            observation_spec=Composite(observation=pair, critic_observation=pair, unread=pair),
            action_spec=Bounded(-1.0, 1.0, (1,)),
            reset_style=ResetStyle.SAME_STEP,
        )
        self.field, self.value, self.rows, self.pay = field, float(value), list(rows), pay
        self.window, self.steps = range(at, (until or at) + 1), 0
        self.rank = int(os.environ.get("RANK", "0"))

    def _set_seed(self, seed):
        pass

    def _outputs(self, reward):
        names = ("observation", "critic_observation", "unread")
        out = {name: 10 * self.rank + torch.randn(self.num_envs, 2) for name in names}
        out["reward"] = reward
        if self.field and self.steps in self.window:
            out[self.field][self.rows] = self.value
        return out

    def _restart(self):
        return self._outputs(torch.zeros(self.num_envs))

    def _advance(self, action):
        # Each entry of `pay` lasts four steps: one iteration of the tiny config, and one episode.
        reward = self.pay[self.steps // 4] + 0 * action if self.pay else -action.square()
        self.steps += 1
        out = self._outputs(reward[:, 0] + self.rank)
        done = torch.full((self.num_envs,), self.steps % 4 == 0)
        return SimulatorStep(out, out["reward"], done, done & False)
