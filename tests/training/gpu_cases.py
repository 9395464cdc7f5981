"""Every algorithm, feature and kind of network, on an env that lives on any device."""

import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, Composite, MultiCategorical, Unbounded

from sapg_torchrl.algorithms.catalog import ALGORITHMS
from sapg_torchrl.app.config.parsing import compose
from sapg_torchrl.app.runtime import tasks
from sapg_torchrl.envs import ResetStyle, SimulatorEnv, SimulatorStep
from sapg_torchrl.envs.seeding import seed_everything
from sapg_torchrl.modules import ActorCritic, Teacher
from tests.support import TINY, trainer_on
from tests.training.support import FEATURES

_ACTIONS = {
    "continuous": Unbounded((2,)),
    "masked": MultiCategorical([2, 3]),
    "mixed": Composite(push=Unbounded((2,)), gear=Categorical(3)),
}


class Varied(SimulatorEnv):
    """The action moves a point for five steps. Its options add what a feature needs."""

    capturable = True

    def __init__(
        self, num_envs, device, seed=0, action="continuous", extra=None, agents=1, rewards=1
    ):
        observed = Composite(observation=Unbounded((3,)))
        if action == "masked":
            observed["action_mask"] = Unbounded((5,), dtype=torch.bool)
        if extra == "critic":
            observed["critic_observation"] = Unbounded((6,))
        if extra == "amp":
            observed["amp_obs"] = Unbounded((2,))
        if extra == "image":
            observed["image"] = Bounded(0, 255, (6, 6, 1), dtype=torch.uint8)
        super().__init__(
            num_envs=num_envs * agents,
            observation_spec=observed,
            action_spec=_ACTIONS[action].clone(),
            reset_style=ResetStyle.SAME_STEP,
            device=device,
            reward_size=rewards,
        )
        self.agents = agents
        self.shown = list(observed.keys())
        self.rewards = rewards

    def _set_seed(self, seed):
        pass

    def _restart(self):
        clock = torch.arange(self.num_envs, device=self.device) % 3
        self.state = torch.stack([clock, clock.sin(), 0 * clock], -1)
        return self.show(self.state)

    def _restart_some(self, chosen):
        self.state = torch.where(chosen[:, None], 0.0, self.state)
        return self.show(self.state)

    def age_episodes(self):
        self.state = self.state + torch.randint(2, (self.num_envs, 1), device=self.device)

    def _advance(self, action):
        push = action["push"] * (1 + action["gear"][:, None]) if self._action_entries else action
        final = self.state + torch.cat([torch.ones_like(push[:, :1]), push], -1)
        late = final[:, 0] >= 5
        self.state = torch.where(late[:, None], 0.0, final)
        reward = final[:, 1 : 1 + self.rewards].sin()
        return SimulatorStep(self.show(self.state), reward, late & False, late, self.show(final))

    def show(self, state):
        clock = state[:, :1]
        entries = {
            "observation": state,
            "critic_observation": torch.cat([state, state.roll(1, 0)], -1),
            "amp_obs": state[:, 1:],
            "action_mask": torch.arange(5, device=self.device) != clock,
            "image": (40 * clock).view(-1, 1, 1, 1).expand(-1, 6, 6, 1),
        }
        return {name: entries[name] for name in self.shown}

    def collect_reference_motions(self, count):
        return torch.randn(count, 2, device=self.device)

    def symmetries(self, steps):
        clock, place = steps["observation"].split([1, 2], -1)
        return [{"observation": torch.cat([clock, -place], -1), "action": -steps["action"]}]


class Duel(Varied):
    """An opponent pulls the other way."""

    def set_opponent(self, act):
        self.opponent = act

    def _advance(self, action):
        seen = TensorDict(self.show(self.state), self.batch_size)
        return super()._advance(action - self.opponent(seen, self._flags(True)[:, 0]))


_NEEDED_BY = {
    "ippo": ["task.kwargs.agents=2"],
    "mappo": ["task.kwargs.agents=2", "task.kwargs.extra=critic"],
    "epo": ["num_blocks=4"],
    "pbt": ["num_blocks=4"],
    "distill": ["teacher=untrained"],
}
_LSTM = ["model.rnn=lstm", "model.rnn_units=4"]

# SAC and Rainbow have tests of their own.
_ON_POLICY = [name for name in ALGORITHMS if name not in ("sac", "rainbow")]
CASES = {
    **{name: [f"algo={name}", *_NEEDED_BY.get(name, [])] for name in _ON_POLICY},
    **{f"{name}_with_features": options for name, options in FEATURES.items()},
    "cpo_lstm": ["algo=cpo", *_LSTM, "algo.sequence_length=2"],
    "pbt_lstm": ["algo=pbt", "num_blocks=4", *_LSTM],
    "lstm_with_all_states": [*_LSTM, "algo.addons=[sapg_torchrl.training.Addon]"],
    "deep_gru": ["model.rnn=gru", "model.rnn_units=4", "model.rnn_layers=2"],
    "bounded_linear_std": [
        *("model.std_type=linear", "model.log_std=[0,-1]", "model.min_std=0.2", "model.max_std=2"),
        *("algo.entropy_scale=0.1", "algo.entropy_std_limit=0.5"),
    ],
    "masked": ["task.kwargs.action=masked"],
    "mixed_action": ["task.kwargs.action=mixed"],
    "image": [
        "task.kwargs.extra=image",
        "task.observation_keys=[observation,image]",
        "model.cnn=[[2,3,1]]",
    ],
    "standardized_image": [
        "task.kwargs.extra=image",
        "task.observation_keys=[image]",
        "model.standardize_images=true",
    ],
    "two_rewards": ["task.kwargs.rewards=2", "algo.popart=true", "algo.entropy_decay=true"],
    "stacked_and_staggered": ["task.frame_stack=2", "algo.stagger=8", "algo.reward_shift=1"],
    "random_ages": ["algo.random_ages=true", "model.activation=mish"],
    "symmetry": ["algo.symmetry=env", "model.layer_norm=true"],
    "style_features": [
        *("task.kwargs.extra=amp", "algo.amp.weight=1", "algo.amp.mlp=[4]"),
        *("algo.amp.batch_size=8", "algo.rnd.weight=0", "algo.rnd.follower_weights=[1]"),
        *("algo.rnd.mlp=[4]", "algo.symmetry=env", "algo.mirror_coeff=1"),
    ],
    "distill_lstm": ["algo=distill", "teacher=untrained", *_LSTM, "task.kwargs.action=mixed"],
    "blended": ["teacher=untrained", "algo.imitation.blend=[[0,1],[4,0]]", "algo.lr=0.003"],
    "critic_warmup": ["algo.critic_warmup=1"],
    "self_play": [f"task.factory={__name__}.Duel", "algo.self_play.opponents=2"],
}


def case_config(*options):
    return compose([*TINY, f"task.factory={__name__}.Varied", *options])


def case_trainer(device, *options):
    config = case_config(*options)
    seed_everything(0)
    on_cpu, env = (
        tasks.make_env(config.task, num_envs=config.num_envs, device=torch.device(x), seed=0)
        for x in ("cpu", device)
    )
    specs = tasks.read_specs(config.task, on_cpu)
    teacher = None
    if config.teacher is not None:
        teacher = Teacher(ActorCritic(specs, mlp=[4], rnn="gru", rnn_units=3), on_cpu)
    return trainer_on(env, config, specs, device, teacher)
