import errno
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch

from sapg_torchrl.training.checkpoints import load_checkpoint, save_checkpoint
from sapg_torchrl.training.run_folder import RunFolder
from tests.support import TINY, latest, read_metrics, untimed
from tests.zygote import logged, wait_for

ENVS = "task.factory=tests.app.envs."
NOISY = (*TINY, ENVS + "Noisy")
PLANAR = ("num_envs=12", "algo.horizon=4", "compile=false", "task.kwargs.steps_per_goal=6")


def assert_same_run(first, second):
    a, b = latest(first), latest(second)
    for part in ("model", "learner"):
        torch.testing.assert_close(a[part], b[part], rtol=0, atol=0)
    assert list(map(untimed, read_metrics(first))) == list(map(untimed, read_metrics(second)))


def saved(run_dir):
    return [int(path.stem) for path in RunFolder(run_dir).all_checkpoints()]


@pytest.mark.parametrize(
    "options",
    [
        PLANAR,
        (*PLANAR, "model.rnn=lstm", "model.rnn_units=4", "model.separate_critic=true"),
        (*NOISY, "task.critic_keys=[observation]"),
        (*TINY, ENVS + "transformed"),
    ],
    ids=["planar", "planar_lstms", "every_generator", "transforms"],
)
def test_a_broken_run_ends_bit_for_bit_where_an_unbroken_one_does(sapg, options):
    sapg("train", *options, "max_frames=288", "run_dir=whole")
    sapg("train", *options, "max_frames=96", "run_dir=first")
    shutil.move("first", "broken")
    for frames in (144, 288):
        sapg("train", *options, f"max_frames={frames}", "run_dir=broken")
    assert_same_run("whole", "broken")
    assert len({row["lr"] for row in read_metrics("broken")}) > 1


def test_evaluating_changes_nothing_in_training(sapg):
    sapg("train", *NOISY, "max_frames=240", "run_dir=plain")
    sapg("train", *NOISY, "max_frames=240", "run_dir=scored", "eval.every=2", "eval.episodes=5")
    torch.testing.assert_close(latest("plain")["model"], latest("scored")["model"], rtol=0, atol=0)


@pytest.mark.parametrize("num_envs", [12, 24])
def test_no_partial_episode_counts_and_the_counts_go_on(sapg, num_envs):
    sapg("train", *TINY, "task.kwargs.lengths=[3,10]", "max_frames=144", "run_dir=run")
    sapg("train", "run_dir=run", f"num_envs={num_envs}", f"max_frames={144 + 12 * num_envs}")
    rows = read_metrics("run")
    # In 12 steps a pair of envs ends four episodes and one. The restart costs what was under way.
    assert (rows[2]["episodes"], rows[5]["episodes"]) == (5, 5 + 5 * num_envs // 12)
    assert [row["length"] for row in rows[3:]] == ([6.5] * 3 if num_envs == 12 else [3, 3, 6.5])


def test_a_state_that_a_checkpoint_cannot_hold_is_left_out_with_a_warning(sapg):
    shown = sapg("train", *TINY, ENVS + "Opaque", "max_frames=48", "run_dir=run").err
    assert "state_dict is not saved, as it holds a Generator" in shown
    sapg("train", "run_dir=run", "max_frames=96")
    assert saved("run") == [1, 2]


def test_the_last_few_and_the_best_are_kept(sapg):
    env = (*TINY, ENVS + "Scripted", "task.kwargs.pay=[1,5,2,3,0,4]", "run_dir=run")
    sapg("train", *env, "checkpoint_every=1", "keep_checkpoints=2", "max_frames=240")
    assert saved("run") == [2, 4, 5]
    assert load_checkpoint(Path("run/best.pt"))["best"] == {"iteration": 2, "score": 20}
    # The env starts again, and pays 1 and then 5.
    sapg("train", *env, "max_frames=288")
    assert saved("run") == [2, 5, 6]
    sapg("train", *env, "max_frames=432")
    assert (saved("run"), load_checkpoint(Path("run/best.pt"))["iteration"]) == ([8, 9], 8)


def test_a_mean_of_the_short_episodes_alone_is_never_the_best(sapg):
    env = (*TINY, "task.kwargs.lengths=[1,14]", "checkpoint_every=1", "run_dir=run")
    sapg("train", *env, "max_frames=192")
    early, *_, whole = (row["return"] for row in read_metrics("run"))
    assert early > whole
    sapg("train", *env, "num_envs=24", "max_frames=288")
    assert read_metrics("run")[-1]["return"] > whole
    assert load_checkpoint(Path("run/best.pt"))["iteration"] == 4


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[:999], lambda x: x[::-1]])
def test_a_corrupt_latest_checkpoint_costs_only_itself(sapg, damage):
    for name in ("whole", "run"):
        sapg("train", *NOISY, "max_frames=192", "checkpoint_every=2", f"run_dir={name}")
    path = Path("run/checkpoints/00000004.pt")
    path.write_bytes(damage(path.read_bytes()))
    assert sapg.play("checkpoint=run") == sapg.play("checkpoint=run/checkpoints/00000002.pt")
    assert "00000004.pt is corrupt" in sapg("train", "run_dir=run").err
    assert_same_run("whole", "run")
    assert load_checkpoint(Path("run/best.pt"))["iteration"] in (2, 4)


def test_a_run_with_only_corrupt_checkpoints_is_not_started_again(sapg):
    sapg("train", *TINY, "max_frames=48", "run_dir=run")
    Path("run/checkpoints/00000001.pt").write_bytes(b"")
    assert "Every checkpoint" in sapg.refused("train", *TINY, "run_dir=run")
    assert len(read_metrics("run")) == 1


@pytest.fixture
def full_disk(monkeypatch):
    """Writes stop halfway during the iterations in the set that it gives."""
    during, now, real_open, real_log = set(), [0], Path.open, RunFolder.log

    def log(folder, metrics):
        now[0] = metrics["iteration"]
        real_log(folder, metrics)

    def open_file(path, mode="r", *args, **kwargs):
        if now[0] in during and mode in ("ab", "wb"):
            with real_open(path, mode) as file:
                file.write(b'{"half')
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real_open(path, mode, *args, **kwargs)

    monkeypatch.setattr(RunFolder, "log", log)
    monkeypatch.setattr(Path, "open", open_file)
    return during


def test_a_full_disk_costs_only_the_checkpoints_of_that_time(sapg, full_disk):
    full_disk |= {2, 3, 5}
    options = (*NOISY, "checkpoint_every=1", "max_frames=240")
    message = sapg.refused("train", *options, "run_dir=run")
    assert "00000005.pt: No space left on device. The latest one is still 00000004.pt" in message
    assert sorted(path.name for path in Path("run/checkpoints").iterdir()) == [
        "00000001.pt",
        "00000004.pt",
    ]
    assert [row["iteration"] for row in read_metrics("run")] == [1, 2, 3, 4]
    full_disk.clear()
    for name in ("run", "whole"):
        sapg("train", *options, f"run_dir={name}")
    assert_same_run("whole", "run")


def test_on_a_full_disk_the_oldest_checkpoint_makes_room(sapg, monkeypatch):
    def save_if_there_is_room(path, contents):
        if len(list(path.parent.iterdir())) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        save_checkpoint(path, contents)

    monkeypatch.setattr("sapg_torchrl.training.keeper.save_checkpoint", save_if_there_is_room)
    options = ("task.kwargs.lengths=[99]", "checkpoint_every=1", "keep_checkpoints=3")
    sapg("train", *TINY, *options, "max_frames=240", "run_dir=run")
    assert saved("run") == [3, 4, 5]


def test_a_best_file_that_is_all_that_is_left_is_never_overwritten(sapg):
    sapg("train", *TINY, "max_frames=96", "run_dir=run")
    shutil.copytree("run", "copy")
    assert "stays as it is" not in sapg("train", "run_dir=copy", "max_frames=144").err
    shutil.rmtree("run/checkpoints")
    assert "checkpoint=run/best.pt and a new run_dir" in sapg.refused("train", "run_dir=run")
    Path("new").mkdir()
    weights = Path(shutil.copy("run/best.pt", "new")).read_bytes()
    assert "stays as it is" in sapg("train", "finetune=new/best.pt", "run_dir=new").err
    assert Path("new/best.pt").read_bytes() == weights


def test_an_env_that_no_longer_takes_its_state_starts_new_episodes(sapg, monkeypatch):
    sapg("train", *NOISY, "max_frames=48", "run_dir=run")
    monkeypatch.setattr("tests.app.envs.Noisy.load_state_dict", lambda _, state: state["new"])
    assert "refuses its saved state" in sapg("train", "run_dir=run", "max_frames=96").err
    assert saved("run") == [1, 2]


def test_a_dashboard_that_cannot_write_is_given_up(sapg, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("torch.utils.tensorboard.SummaryWriter.add_scalar", fail)
    shown = sapg("train", *TINY, "max_frames=96", "run_dir=run", "logger=tensorboard").err
    assert (shown.count("tensorboard has stopped: No space"), saved("run")) == (1, [2])


def test_fifty_kills_at_random_moments_lose_only_unsaved_iterations(sapg, zygote):
    # A wide network and a save every iteration put a good share of the kills inside a save.
    options = (*NOISY, "model.mlp=[256,256]", "algo.epochs=1", "algo.minibatches=1")
    command = ("train", *options, "checkpoint_every=1", "keep_checkpoints=2", "run_dir=run")
    chance, partial = random.Random(0), Path("run/checkpoints")
    for kill in range(50):
        before, process = max(saved("run"), default=0), zygote.start(*command)
        if kill % 5 == 0:
            wait_for(lambda: "Importing" in process.output)  # noqa: B023
        else:
            wait_for(lambda: max(saved("run"), default=0) > before)  # noqa: B023
        if kill % 5 == 1:
            wait_for(lambda: any(partial.glob("*.partial")), pause=0)
        else:
            time.sleep(chance.uniform(0, 0.06))
        process.signal(signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL, process.output
        assert "corrupt" not in process.output
        assert max(saved("run"), default=0) >= max(before, logged("run") - 1)
    frames = f"max_frames={48 * (logged('run') + 2)}"
    sapg(*command, frames)
    sapg("train", *options, frames, "run_dir=whole")
    assert_same_run("whole", "run")
    assert not list(Path("run").rglob("*.partial"))


def test_a_second_process_cannot_write_to_the_folder(sapg, zygote):
    zygote.start("train", *TINY, "run_dir=run")
    wait_for(lambda: logged("run"))
    assert "Another process is training" in sapg.refused("train", *TINY, "run_dir=run")
