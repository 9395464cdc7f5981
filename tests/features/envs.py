"""Tasks that each need one feature, small enough to learn in a second."""

import gymnasium
import numpy as np
import torch
from torch import nn
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, Unbounded

from sapg_torchrl.envs import ResetStyle, SimulatorEnv, SimulatorStep

QUICK = ("task=custom", "compile=false", "device=cpu", "model.mlp=[16]", "algo.lr=1e-2")
QUICK += ("num_envs=96", "algo.horizon=4", "algo.epochs=2", "algo.minibatches=1", "num_blocks=2")
QUICK += ("algo.target_kl=null",)


def quick(name, iterations=15):
    return (*QUICK, f"task.factory={__name__}.{name}", f"max_frames={iterations * 384}")


class Quiz(SimulatorEnv):
    """Each episode draws a side, 0 or 1. Naming it on the last step pays 1."""

    length, observed, action, reward_size = 1, Unbounded((1,)), Categorical(2), 1

    def __init__(self, num_envs, device="cpu", seed=0):
        super().__init__(
            num_envs=num_envs,
            observation_spec=self.observed,
            action_spec=self.action,
            reset_style=ResetStyle.SAME_STEP,
            reward_size=self.reward_size,
        )

    def _set_seed(self, seed):
        pass

    def draw(self):
        return torch.randint(2, (self.num_envs,))

    def show(self):
        return self.side[:, None].float()

    def pay(self, action):
        return action == self.side

    def _restart(self):
        self.side, self.clock = torch.randint(2, (self.num_envs,)), 0
        return self.show()

    def _advance(self, action):
        self.clock += 1
        done = torch.full((self.num_envs,), self.clock == self.length)
        reward = self.pay(action) * (self.clock == self.length)
        if self.clock == self.length:
            self.side, self.clock = self.draw(), 0
        return SimulatorStep(self.show(), reward, done, done & False)


class Cue(Quiz):
    """The side is shown on the first of two steps only."""

    length = 2

    def show(self):
        return (2.0 * self.side[:, None] - 1) * (self.clock == 0)


class Habit(Quiz):
    """Each episode's side is what the episode before showed."""

    def show(self):
        self.coming = torch.randint(2, (self.num_envs,))
        return self.coming[:, None].float()

    def draw(self):
        return self.coming


class Picture(Quiz):
    """The side is a bright half of an image, beside a vector that says nothing."""

    observed = Composite(
        observation=Composite(image=Unbounded((6, 6, 3), dtype=torch.uint8), speed=Unbounded((2,)))
    )

    def show(self):
        bright = (torch.arange(6) // 3 == self.side[:, None]).to(torch.uint8) * 255
        image = bright[:, None, :, None].expand(-1, 6, 6, 3)
        return {"observation": {"image": image, "speed": torch.randn(self.num_envs, 2)}}


class Masked(Quiz):
    """Two choices, of 3 and 5. Only 2 is legal in the first, and 4 is never in the second."""

    observed = Composite(observation=Unbounded((1,)), action_mask=Unbounded((8,), dtype=torch.bool))
    action = MultiCategorical([3, 5])

    def show(self):
        mask = torch.tensor([0, 0, 1, 1, 1, 1, 1, 0]).expand(self.num_envs, 8)
        return {"observation": super().show(), "action_mask": mask}

    def pay(self, action):
        assert (action[:, 0] == 2).all()
        assert (action[:, 1] != 4).all()
        return action[:, 1] == self.side


class TwoRewards(Quiz):
    """The second reward is 100, whatever is done."""

    reward_size = 2

    def pay(self, action):
        return torch.stack([action == self.side, torch.full((self.num_envs,), 100.0)], -1)


class Reach(Quiz):
    """The best action is 2, outside the bounds."""

    action = Bounded(-1.0, 1.0, (1,))

    def pay(self, action):
        return -(action[:, 0] - 2).abs()


class Lopsided(Quiz):
    """It shows and asks for side 1, unless told otherwise. Its mirror image is side 0."""

    def __init__(self, num_envs, device="cpu", seed=0, side=1):
        super().__init__(num_envs)
        self.fixed = side

    def show(self):
        self.side = torch.full((self.num_envs,), self.fixed)
        return nn.functional.one_hot(self.side, 2).float() + 1

    observed = Unbounded((2,))

    def symmetries(self, steps):
        return [{"observation": steps["observation"].flip(-1), "action": 1 - steps["action"]}]


class Corridor(SimulatorEnv):
    """Only its far end pays, 12 steps away. Two of three actions lead back to the start."""

    def __init__(self, num_envs, device="cpu", seed=0):
        super().__init__(
            num_envs=num_envs,
            observation_spec=Categorical(13),
            action_spec=Categorical(3),
            reset_style=ResetStyle.SAME_STEP,
        )

    def _set_seed(self, seed):
        pass

    def _restart(self):
        self.place = self.clock = torch.zeros(self.num_envs, dtype=torch.int64)
        return self.place

    def _advance(self, action):
        final, clock = (self.place + 1) * (action == self.place % 3), self.clock + 1
        arrived, late = final == 12, clock == 16
        self.place, self.clock = final * ~(arrived | late), clock * ~(arrived | late)
        return SimulatorStep(self.place, arrived, arrived, late, final)


class Doubler(nn.Module):
    """A user's own front."""

    def __init__(self, shapes, width=3):
        super().__init__()
        self.layer = nn.Linear(shapes["observation"][0], width)

    def forward(self, entries):
        return 2 * self.layer(entries["observation"])


class Switchboard(gymnasium.Env):
    """A Gymnasium env of tuples, whose one legal pair of choices moves with the clock."""

    observation_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(3)] * 2)
    action_space = gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(n) for n in (3, 5)])

    def reset(self, *, seed=None, options=None):
        self.clock = 0
        return (0, 1), self._info()

    def step(self, action):
        assert tuple(action) == (self.clock, 4 - self.clock)
        self.clock += 1
        return (self.clock, 1), 1.0, self.clock == 2, False, self._info()

    def _info(self):
        mask = (np.arange(3) == self.clock, np.arange(5) == 4 - self.clock)
        return {"action_mask": mask, "out of time": self.clock == 2}


gymnasium.register("Switchboard-v0", Switchboard, disable_env_checker=True)
