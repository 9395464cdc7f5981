"""Our presets for the DeepMind Control Suite beside rl-games' own configs, at equal frames."""

import argparse
import os
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.run_queue import run_all
from benchmarks.tables import print_table
from benchmarks.trainers import rl_games_envpool
from benchmarks.training import Training
from sapg_torchrl.app.config.parsing import compose
from sapg_torchrl.reporting import read_run

TASKS = ("CartpoleSwingup-v1", "CheetahRun-v1", "WalkerWalk-v1")
SEEDS = (21, 22, 23)


def runs(task: str, seeds: Sequence[int], out: Path) -> dict[str, list[Training]]:
    """Return both trainers' runs, which get the frames of our preset."""
    frames = str(int(compose([f"task={task}"]).max_frames))
    ours = (f"task={task}", "algo=ppo", "task.kwargs.num_threads=1")
    return {
        "ours": [
            Training(out / task / "ppo" / f"seed_{seed}", (*ours, f"seed={seed}"), _last_return)
            for seed in seeds
        ],
        "rl-games": [
            Training(
                out / task / "rl-games" / f"seed_{seed}",
                (task, str(seed), frames),
                _last_return,
                _train_rl_games,
            )
            for seed in seeds
        ],
    }


def _train_rl_games(folder: Path, options: Sequence[str]) -> None:
    task, seed, frames = options
    rl_games_envpool.train(folder, task, int(seed), int(frames), "cpu", compiled=False)


def _last_return(folder: Path) -> dict[str, float]:
    """Both have 64 envs, so their last whole episodes cover the same frames."""
    return {"return": float(read_run(folder).curve("return")[1][-1])}


def _cell(trainings: Sequence[Training]) -> str:
    returns = [result["return"] for x in trainings if (result := x.current_result)]
    each = ", ".join(f"{x:.0f}" for x in returns)
    return f"{statistics.fmean(returns):.0f} ({each})" if returns else "not run"


def main() -> None:
    """Read the arguments, train what is missing, and print the table."""
    parser = argparse.ArgumentParser("python -m benchmarks.control_suite", description=__doc__)
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=TASKS, help="those to train")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--out", type=Path, default=Path("runs/control_suite"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    args = parser.parse_args()
    table = {task: runs(task, args.seeds, args.out) for task in args.tasks}
    try:
        run_all([x for own in table.values() for some in own.values() for x in some], args.jobs)
    finally:
        rows = [[f"`{task}`", *map(_cell, own.values())] for task, own in table.items()]
        print_table(["`task=`", "Our PPO", "rl-games' PPO"], rows)


if __name__ == "__main__":
    main()
