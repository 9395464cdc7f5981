"""The normalisers on data that is wild, small, endless or absent."""

import math

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Composite, Unbounded

from sapg_torchrl.collectors import BlockCollector
from sapg_torchrl.envs import ResetStyle, SimulatorEnv, SimulatorStep
from sapg_torchrl.modules import ActorCritic, RunningNorm
from sapg_torchrl.objectives import SAPGLoss
from sapg_torchrl.specs import EnvSpecs
from sapg_torchrl.training import Learner, Trainer
from tests.app.envs import Scripted
from tests.support import Walk, collect, small_model


def fitted(draw, updates=200, rows=256):
    norm = RunningNorm(1, clip=5.0)
    for _ in range(updates):
        norm.update(draw(rows).unsqueeze(1), torch.ones(rows, dtype=torch.bool))
    return norm


@pytest.mark.parametrize("std", [0.01, 3.0])
@pytest.mark.parametrize("share", [0.001, 0.02])
def test_an_error_code_that_keeps_coming_does_not_widen_the_std(std, share):
    norm = fitted(lambda n: torch.where(torch.rand(n) < share, -9999.0, 40 + std * torch.randn(n)))
    # Each counts as 5 stds s, so s^2 = std^2 + 25 share s^2, and the floor is added.
    expected = math.sqrt((std**2 + 1e-5) / (1 - 25 * share))
    assert norm.scale.item() == pytest.approx(expected, rel=0.1)
    assert norm(torch.tensor([-9999.0])) == -5


@pytest.mark.parametrize(("share", "size"), [(0.01, 1.0), (0.1, 1.0), (0.1, 80.0)])
def test_a_flag_or_a_contact_force_is_no_outlier(share, size):
    norm = fitted(lambda n: size * (torch.rand(n) < share))
    assert norm.scale.item() == pytest.approx(size * math.sqrt(share * (1 - share)), rel=0.05)


def test_a_lasting_jump_is_followed_within_a_few_updates():
    norm = fitted(torch.randn, updates=50)
    for _ in range(6):
        norm.update(5000 + torch.randn(256, 1), torch.ones(256, dtype=torch.bool))
    assert norm(torch.tensor([5000.0])) < 5


@pytest.mark.parametrize("fit", ["guess_statistics", "update_statistics"])
def test_observations_are_clipped_only_once_there_are_statistics(fit):
    specs = EnvSpecs(Composite(observation=Unbounded((1,))), Unbounded((1,)))
    model, loaded = ActorCritic(specs), ActorCritic(specs)
    loaded.load_state_dict(model.state_dict())
    far = TensorDict(observation=torch.tensor([[30.0], [900.0]]), batch_size=[2])
    for unfitted in (model, loaded):
        assert unfitted.trunk.encoder(far).flatten().tolist() == [30, 900]
    near = torch.tensor([[28.0], [32.0]])
    getattr(model, fit)(TensorDict(observation=near, value_target=near, batch_size=[2]))
    loaded.load_state_dict(model.state_dict())
    for each in (model, loaded):
        assert each.trunk.encoder(far).flatten().tolist() == [0, 5]


class Identity(torch.nn.Module):
    def __init__(self, shapes):
        super().__init__()

    def forward(self, entries):
        return entries["observation"].flatten(1)


@pytest.mark.parametrize(
    ("largest", "scale_images", "divisor"),
    [(6, True, 6), (200, True, 255), (0, True, 255), (6, False, 255)],
)
def test_small_codes_fill_the_range_as_pixels_do(largest, scale_images, divisor):
    spec = Composite(observation=Bounded(0, 255, (2, 2, 1), dtype=torch.uint8))
    model = ActorCritic(EnvSpecs(spec, Unbounded((1,))), module=Identity, scale_images=scale_images)
    grids = spec.zero((2,)).set("value_target", torch.zeros(2, 1))
    grids["observation"][0, 0, 0] = largest
    model.guess_statistics(grids)
    grids["observation"].fill_(min(largest, 3))
    model.update_statistics(grids)
    grids["observation"].fill_(3)
    assert model.trunk.encoder(grids).unique().item() == pytest.approx(3 / divisor)


def with_standardized_pixels():
    spec = Composite(observation=Bounded(0, 255, (1, 1, 3), dtype=torch.uint8))
    return ActorCritic(EnvSpecs(spec, Unbounded((1,))), module=Identity, standardize_images=True)


def screens(pixels):
    observation = torch.as_tensor(pixels, dtype=torch.uint8).unflatten(-1, (1, 1, 3))
    rows = observation.shape[:-3]
    return TensorDict(observation=observation, value_target=torch.zeros(*rows, 1), batch_size=rows)


def test_standardized_pixels_lose_their_background():
    model = with_standardized_pixels()
    seen = screens([[87, 0, 51], [87, 255, 153], [0, 0, 0]])
    model.update_statistics(seen, torch.tensor([True, True, False]))
    # The means are 87, 127.5 and 102, and the stds 0, 127.5 and 51.
    features = model.trunk.encoder(screens([[87, 255, 0], [236, 0, 102]]))
    torch.testing.assert_close(
        features, torch.tensor([[0.0, 1, -2], [5, -1, 0]]), atol=1e-3, rtol=0
    )


def test_the_pixels_of_a_large_rollout_are_sampled_from_all_its_steps():
    model = with_standardized_pixels()
    steps = torch.arange(32).view(1, 32, 1).expand(256, 32, 3)
    model.update_statistics(screens(steps))
    norm = model.trunk.encoder.image_scales[0].norm
    assert 200 < norm.count < 300
    assert (255 * norm.mean).tolist() == pytest.approx([15.5] * 3, abs=0.5)


@pytest.mark.parametrize(("critic_clip", "dropped"), [(7.0, 0), (None, 2)])
def test_infinity_is_clipped_if_every_network_that_reads_it_clips(critic_clip, dropped):
    env = Scripted(20, "cpu", 0, field="observation", value="-inf", at=2)
    specs = EnvSpecs.from_env(env, critic_keys=["observation"])
    critic = {"raw_observation_clip": critic_clip}
    model = ActorCritic(specs, mlp=[4], raw_observation_clip=4.0, critic=critic)
    rollout = collect(env, model, 4)
    assert (~rollout["collector", "mask"]).sum() == dropped
    if not dropped:
        raw = TensorDict(observation=torch.full((1, 2), -math.inf), batch_size=[1])
        torch.testing.assert_close(rollout["loc"][17, 2], model(raw)["loc"][0])


def trainer_of(env, model, steps, *, gamma=0.9, popart=False, **learning):
    collector = BlockCollector(env, model, frames_per_batch=env.batch_size[0] * steps)
    loss = SAPGLoss(model, form="reference", gamma=gamma, critic_coeff=2.0, clip_value=0.2)
    return Trainer(model, collector, Learner(loss, popart=popart, **learning))


def test_statistics_from_a_long_run_move_as_soon_as_those_from_a_short_one():
    def mean_after_a_shift(frames):
        env = Walk(8, offset=1.5, gain=0.0)
        model = small_model(env, 1)
        model.trunk.encoder.norm.count.fill_(frames)
        trainer = trainer_of(env, model, 2, epochs=1, minibatches=1)
        for _ in range(5):
            trainer.step()
        return model.trunk.encoder.norm.mean[0].item()

    # The inherited mean of 0 weighs as 20 rollouts, against 5 new ones.
    assert [mean_after_a_shift(frames) for frames in (320, 2e10)] == pytest.approx([0.3, 0.3])


class Inflation(SimulatorEnv):
    """Never ends. Each env has a fixed wage from 1 to 2, and all wages grow by 1% a step."""

    def __init__(self, num_envs):
        super().__init__(
            num_envs=num_envs,
            observation_spec=Unbounded((1,)),
            action_spec=Bounded(-1.0, 1.0, (1,)),
            reset_style=ResetStyle.SAME_STEP,
        )
        self.wage, self.prices = torch.linspace(1, 2, num_envs).unsqueeze(1), 1.0

    def _set_seed(self, seed):
        pass

    def _restart(self):
        return self.wage

    def _advance(self, action):
        self.prices *= 1.01
        never = torch.zeros(self.num_envs, dtype=torch.bool)
        return SimulatorStep(self.wage, self.prices * self.wage[:, 0], never, never)


def shares_of_the_true_value(lr):
    """Return the critic's values over the true ones, which grow 2,800-fold in all."""
    torch.manual_seed(0)
    env, shares = Inflation(32), []
    model = ActorCritic.from_env(env, mlp=[16])
    trainer = trainer_of(env, model, 8, lr=lr, epochs=2, minibatches=2)
    for _ in range(100):
        assert trainer.step()["skipped_updates"] == 0
        value = model(TensorDict(observation=env.wage, batch_size=[32]))["state_value"].detach()
        # The discounted sum of a geometric series.
        true = env.wage * env.prices * 1.01 / (1 - 0.9 * 1.01)
        assert model.value_scale < true.max()
        shares.append((value / true).flatten())
    return torch.stack(shares)


@pytest.mark.parametrize("lr", [0.0, 1e-5])
def test_a_critic_too_slow_to_correct_its_normaliser_does_not_run_away(lr):
    assert shares_of_the_true_value(lr).abs().max() < 1


def test_values_follow_returns_that_keep_growing_from_below():
    shares = shares_of_the_true_value(3e-3)
    assert shares.max() < 1
    # A critic that had stopped following would be left with a thousandth.
    assert shares[-1].min() > 0.1


@pytest.mark.parametrize("popart", [False, True])
def test_the_update_sees_its_own_batchs_value_statistics_unless_they_move_after_it(popart):
    env = Inflation(4)
    model = ActorCritic.from_env(env, mlp=[4])
    trainer, seen = trainer_of(env, model, 2, popart=popart, lr=0.0), []
    update = trainer.learner.update

    def spy(batch):
        seen.append((model.value_head.norm.count.item(), model.trunk.encoder.norm.count.item()))
        return update(batch)

    trainer.learner.update = spy
    weight = model.value_head.linear.weight.clone()
    assert [abs(trainer.step()["kl"]) < 1e-7 for _ in range(2)] == [True, True]
    assert seen == ([(0, 0), (8, 8)] if popart else [(8, 0), (16, 8)])
    assert model.value_head.norm.count == 16
    assert torch.equal(model.value_head.linear.weight, weight) != popart


def test_an_offset_is_added_to_the_std_and_nothing_is_clipped_without_a_bound():
    norm = RunningNorm(1, clip=None, std_offset=0.5)
    norm.update(torch.tensor([[1.0], [5.0]]), torch.tensor([True, True]))
    assert norm(torch.tensor([28.0])).item() == 10
