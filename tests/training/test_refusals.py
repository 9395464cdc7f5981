"""Runs that would not be what they say, or would not fit."""

from unittest.mock import Mock

import pytest
import torch
from torchrl.data import Bounded, Composite, Unbounded

from benchmarks.tensor_memory import peak_bytes
from sapg_torchrl import memory
from sapg_torchrl.algorithms.catalog import make_algorithm
from sapg_torchrl.app.config.parsing import compose
from sapg_torchrl.app.config.validation import check_combinations
from sapg_torchrl.app.runtime.devices import require_own_gpu
from sapg_torchrl.app.runtime.memory_check import least_bytes
from sapg_torchrl.errors import UsageError
from sapg_torchrl.objectives import SAPGLoss
from sapg_torchrl.ranks import Ranks
from sapg_torchrl.specs import EnvSpecs
from sapg_torchrl.storage.old_configs import upgrade_config
from tests.support import TINY, Walk, collect, drift_trainer, small_model

DISCRETE = ("task.factory=tests.support.Drift", "task.kwargs.discrete=true")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["algo.name=mango"], "algo.name must be one of"),
        (["algo.name=epo"], "labelled epo, which it is not without algo.evolution.every"),
        (["algo=cpo", "algo.coupling.coeff=null"], "labelled cpo"),
        (["algo=a2c", "algo.surrogate=clipped"], "labelled a2c"),
        ([*DISCRETE, "model.log_std=-1"], "the action is discrete"),
        ([*DISCRETE, "algo.bounds_coeff=0.1"], "the action is discrete"),
        (["model.log_std=4"], "model.log_std must be from -10 to 3"),
        (["model.scale_images=false"], "there are no uint8 images"),
        (["model.standardize_images=true"], "there are no uint8 images"),
        (["algo.entropy_decay=true"], "there is no entropy bonus"),
        (["num_envs=2000", "num_blocks=2000"], "up to the limit of 1024"),
        ([f"num_envs={10**12}"], "takes at least"),
        ([f"algo.horizon={10**12}"], "takes at least"),
    ],
)
def test_a_run_is_refused_with_the_cause(sapg, options, message):
    assert message in sapg.refused("train", *TINY, "max_frames=48", *options)


@pytest.mark.parametrize(
    ("name", "blocks", "coupling", "ran"),
    [("mango", 1, None, "ppo"), ("cpo", 6, None, "sapg"), ("cpo", 6, 0.1, "cpo")],
)
def test_a_stored_run_is_labelled_as_what_it_ran(name, blocks, coupling, ran):
    algo = {"name": name, "form": "paper", "coupling": {"coeff": coupling}}
    assert upgrade_config({"algo": algo, "num_blocks": blocks})["algo"]["name"] == ran


def test_minibatches_still_count_for_curiosity_beside_a_minibatch_size():
    options = ["algo.minibatch_size=16", "algo.minibatches=3", "algo.curiosity.weight=1"]
    check_combinations(compose([*TINY, *options]), {x.partition("=")[0] for x in options})
    assert drift_trainer("cpu", *options).addons[0].minibatches == 3


def test_the_memory_estimate_is_below_what_an_iteration_holds():
    options = [*TINY, "algo=ppo", "model.rnn=lstm", "num_envs=100000", "algo.minibatches=1"]
    specs = EnvSpecs(Composite(observation=Unbounded((30,))), Unbounded((7,)))
    held = peak_bytes(options, observations=30, actions=7)
    assert 0.5 * held < least_bytes(make_algorithm(compose(options)), specs) < held


def test_the_papers_largest_run_passes_on_a_gpu_of_12_gb():
    config = compose(["task=AllegroKukaTwoArmsReorientation"])
    specs = EnvSpecs(Composite(observation=Unbounded((200,))), Bounded(-1, 1, (46,)))
    assert config.num_envs == 24624
    assert least_bytes(make_algorithm(config), specs) < 12e9


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_the_limit_of_a_container_or_a_job_counts(tmp_path, monkeypatch, line, file):
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text("123456\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(line)
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    assert memory.total_memory(torch.device("cpu")) == 123456


def test_a_stored_log_std_is_the_one_that_the_network_took():
    stored = {"algo": {"name": "ppo", "form": "paper"}, "model": {"log_std": -20}}
    assert upgrade_config(stored)["model"]["log_std"] == -10


def test_advantages_from_elsewhere_are_refused_for_a_recurrent_critic():
    model = small_model(Walk(), rnn="gru")
    rollout = collect(Walk(), model, 2).set("advantage", torch.zeros(6, 2, 1))
    with pytest.raises(UsageError, match=r"Leave them to SAPGLoss\.prepare"):
        SAPGLoss(model).prepare(rollout)


@pytest.mark.parametrize(
    ("cause", "kind"),
    [("CUDA error: an illegal memory access", RuntimeError), ("Connection closed", UsageError)],
)
def test_a_fault_of_the_gpu_is_not_taken_for_a_lost_rank(monkeypatch, cause, kind):
    monkeypatch.setattr(torch.distributed, "all_reduce", Mock(side_effect=RuntimeError(cause)))
    with pytest.raises(kind, match=cause):
        Ranks(0, 2).sum_(torch.zeros(1))


def test_two_ranks_may_not_share_a_gpu(monkeypatch):
    class OnGpus(Ranks):
        def gather(self, value):
            return [value, "first"]

    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Mock(uuid="second"))
    require_own_gpu(torch.device("cuda", 1), OnGpus(0, 2))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: Mock(uuid="first"))
    with pytest.raises(UsageError, match="2 ranks have 1 GPUs"):
        require_own_gpu(torch.device("cuda", 0), OnGpus(0, 2))
