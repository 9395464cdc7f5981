"""Features with one another, and with resuming, ranks, compilation and export."""

import functools

import pytest
import torch

from sapg_torchrl.training import Trainer
from tests.app.envs import Noisy
from tests.app.test_ranks import finish
from tests.app.test_resume import NOISY, assert_same_run
from tests.support import TINY, drift_trainer, latest, read_metrics
from tests.training.test_hot_path import FEATURES, run

PLANAR = ("num_envs=12", "algo.horizon=4", "compile=false", "task.kwargs.steps_per_goal=6")
PLANAR += ("model.mlp=[8]", "algo.minibatches=2", "task.frame_stack=2", "algo.stagger=12")
# A linear rate depends on max_frames, which these runs are broken off by.
MIXES = {name: [x for x in mix if "linear" not in x] for name, mix in FEATURES.items()}


@pytest.mark.parametrize("options", MIXES.values(), ids=MIXES)
def test_a_broken_run_ends_where_an_unbroken_one_does_and_exports(sapg, options):
    sapg("train", *PLANAR, *options, "max_frames=240", "run_dir=whole")
    for frames in (96, 240):
        sapg("train", *PLANAR, *options, f"max_frames={frames}", "run_dir=broken")
    assert_same_run("whole", "broken")
    torch.testing.assert_close(
        latest("whole")["addons"], latest("broken")["addons"], rtol=0, atol=0
    )
    leader = int(read_metrics("whole")[-1].get("pbt/leader", 0))
    assert f"policy {leader} of" in sapg("export", "checkpoint=broken").err


def spied_on(**options):
    """An env in a process that writes down all that ranks must agree on."""
    step = Trainer.step

    def spy(trainer):
        metrics = step(trainer)
        parts = [trainer.model, trainer.learner, *trainer.addons]
        torch.save([part.state_dict() for part in parts], f"rank{trainer.ranks.rank}.pt")
        return metrics

    Trainer.step = spy
    return Noisy(**options)


@pytest.mark.parametrize("name", MIXES)
def test_ranks_agree_on_every_network_and_selection(zygote, name):
    options = (*NOISY, *MIXES[name], f"task.factory={__name__}.spied_on", "algo.minibatches=1")
    options += ("algo.pbt.mutation=1",) * (name == "pbt")
    finish(zygote.start_ranks(2, "train", *options, "max_frames=384", "run_dir=run"))
    torch.testing.assert_close(torch.load("rank0.pt"), torch.load("rank1.pt"), rtol=0, atol=0)
    last = read_metrics("run")[-1]
    assert {
        "cpo": lambda: last["discriminator/loss"] > 0,
        "epo": lambda: last["evolution/replaced"] == 2,
        "pbt": lambda: {last[f"policy_{k}/kl_scale"] for k in range(4)} != {1},
    }[name]()


@pytest.mark.parametrize("options", FEATURES.values(), ids=FEATURES)
def test_they_compile_as_whole_graphs(monkeypatch, options):
    whole = functools.partial(torch.compile, fullgraph=True, backend="eager", dynamic=False)
    monkeypatch.setattr(torch, "compile", lambda function, **_: whole(function))
    torch._dynamo.reset()
    options = (*options, "algo.epochs=1")
    expected = run(drift_trainer("cpu", *options), 2)
    got = run(drift_trainer("cpu", *options, "compile=true"), 2)
    torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-4)


def test_fine_tuning_with_another_algo_takes_its_settings_and_drops_the_old_ones(sapg):
    sapg("train", *TINY, "algo=cpo", "model.critic.layer_norm=off", "max_frames=1", "run_dir=cpo")
    assert latest("cpo")["config"]["model"]["critic"] == {"layer_norm": False}
    sapg("train", "finetune=cpo", "algo=a2c", "run_dir=a2c")
    algo = latest("a2c")["config"]["algo"]
    assert (algo["coupling"]["coeff"], algo["surrogate"], algo["epochs"]) == (None, "unclipped", 1)


def test_a_population_is_logged_evaluated_and_played_as_its_best_member(sapg):
    options = ("algo=pbt", "num_blocks=4", "algo.lr=5e-3", "eval.every=3", "eval.episodes=12")
    sapg("train", *TINY, *options, "max_frames=144", "run_dir=run")
    last = read_metrics("run")[-1]
    assert last["return"] == max(last[f"policy_{k}/return"] for k in range(4))
    assert last["lr"] != 5e-3
    played = sapg.play("checkpoint=run", "episodes=12")
    assert played["policy"] == last["pbt/leader"] != 0
    assert played["return"] == pytest.approx(last["eval/return"])


def test_a_run_from_before_masks_were_obeyed_goes_on_without_and_can_be_fine_tuned_with(sapg):
    task = ("task=gymnasium", "task.id=Taxi-v4", "num_envs=6", "algo.horizon=2", "compile=false")
    sapg("train", *task, "algo.epochs=1", "task.action_mask=false", "max_frames=1", "run_dir=run")
    old = latest("run")
    del old["config"]["task"]["action_mask"]
    torch.save(old, "old.pt")
    sapg("train", "checkpoint=old.pt", "max_frames=24", "run_dir=continued")
    sapg("train", "finetune=old.pt", *task, "algo.epochs=1", "max_frames=1", "run_dir=tuned")
    masks = [latest(name)["specs"]["action_mask"] for name in ("continued", "tuned")]
    assert [mask is not None for mask in masks] == [False, True]
