"""Toy games whose every number can be worked out by hand."""

from typing import ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from pettingzoo import AECEnv, ParallelEnv


def box(*shape, low=-99.0, high=99.0):
    return Box(low, high, shape, np.float32)


class Parade(ParallelEnv):
    """Agent k sees 10 * (k + 1) + the clock, and is paid k + 1 a step.

    `deaths` gives the steps at which agents terminate. The others time out at `length`.
    """

    metadata: ClassVar = {"render_fps": 7}

    def __init__(
        self,
        names=("red_0", "red_1", "blue_0"),
        length=3,
        deaths=None,
        seen=None,
        actions=None,
        masks=None,
        render_mode=None,
    ):
        self.possible_agents, self.length, self.deaths = list(names), length, deaths or {}
        self.seen = dict(zip(names, seen or [box(1)] * len(names), strict=True))
        self.actions = dict(zip(names, actions or [Discrete(2)] * len(names), strict=True))
        self.infos = {x: {"action_mask": masks[x]} if x in (masks or {}) else {} for x in names}
        self.render_mode, self.given = render_mode, None

    def observation_space(self, agent):
        return self.seen[agent]

    def action_space(self, agent):
        return self.actions[agent]

    def number(self, name):
        return self.possible_agents.index(name) + 1

    def look(self):
        spaces = {x: self.seen[x] for x in self.agents}
        return {
            x: np.full(s.shape, 10 * self.number(x) + self.clock, s.dtype)
            for x, s in spaces.items()
        }

    def reset(self, seed=None, options=None):
        self.agents, self.clock = list(self.possible_agents), 0
        return self.look(), self.infos

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.actions[name].contains(x) for name, x in actions.items())
        self.given, self.clock = actions, self.clock + 1
        seen, rewards = self.look(), self.pay(actions)
        dead = {x: self.deaths.get(x) == self.clock for x in self.agents}
        late = dict.fromkeys(self.agents, self.clock == self.length)
        self.agents = [x for x in self.agents if not (dead[x] or late[x])]
        return seen, rewards, dead, late, self.infos

    def pay(self, actions):
        return {name: self.number(name) for name in actions}

    def render(self):
        return np.full((4, 4, 3), self.clock, np.uint8) if self.render_mode else None


class Roles(Parade):
    """Two agents who see the same are paid 1 if they act differently."""

    def __init__(self, names=("agent_0", "agent_1")):
        super().__init__(names, 1, dict.fromkeys(names, 1))

    def look(self):
        return {name: np.zeros(1, np.float32) for name in self.agents}

    def pay(self, actions):
        return dict.fromkeys(actions, float(len(set(actions.values())) == 2))


class Secret(Roles):
    """Each agent sees a coin of its own, and is paid the other's."""

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.coins = self.random.integers(2, size=(2, 1)).astype(np.float32)
        return super().reset()

    def look(self):
        return dict(zip(self.agents, self.coins, strict=True))

    def pay(self, actions):
        return dict(zip(actions, self.coins[::-1, 0], strict=True))


class Pair(gymnasium.Env):
    """Sees the clock plus 10 and 20. Agent 0 terminates at step 1, and agent 1 times out at 3."""

    observation_space, action_space = Tuple([box(1)] * 2), Tuple([Discrete(2)] * 2)

    def look(self):
        return np.float32([10 + self.clock]), np.float32([20 + self.clock])

    def reset(self, seed=None, options=None):
        self.clock = 0
        return self.look(), {"action_mask": [[0, 1], [1, 1]]}

    def step(self, action):
        self.clock += 1
        return self.look(), 5.0, [self.clock == 1, False], self.clock == 3, {}


class Nim(AECEnv):
    """Players take one stone (action 0) or two (action 1). Whoever takes the last wins.

    Each sees the heap as a one-hot vector, and then its seat.
    """

    metadata: ClassVar = {}

    def __init__(self, stones=4, players=2):
        self.possible_agents, self.stones = [f"player_{k}" for k in range(players)], stones

    def observation_space(self, agent):
        return Dict(observation=box(self.stones + 2), action_mask=Box(0, 1, (2,), np.int8))

    def action_space(self, agent):
        return Discrete(2)

    def observe(self, agent):
        seen = np.append(np.eye(self.stones + 1)[self.heap], self.possible_agents.index(agent))
        return {"observation": seen, "action_mask": np.int8([self.heap >= 1, self.heap >= 2])}

    def reset(self, seed=None, options=None):
        self.agents, self.heap = list(self.possible_agents), self.stones
        self.agent_selection, self.infos = self.agents[0], {x: {} for x in self.agents}
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0) for _ in "ab")
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in "ab")

    def step(self, action):
        self.heap -= action + 1
        assert self.heap >= 0
        mover = self.agent_selection
        self.agent_selection = self.agents[1 - self.agents.index(mover)]
        if self.heap == 0:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)


def play(env, *actions):
    """Reset, and step with each action. Return the first observation and the outcomes."""
    current = env.reset()
    first, outcomes = current.clone(), []
    for action in actions:
        action = torch.as_tensor(action, dtype=env.action_spec.dtype).expand(env.action_spec.shape)
        step, current = env.step_and_maybe_reset(current.set("action", action))
        outcomes.append(step["next"].clone().set("then", current["observation"]))
    return first, outcomes


def flat(x):
    return x.flatten().tolist()
