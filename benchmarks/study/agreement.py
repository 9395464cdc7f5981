"""Our PPO and rl-games', with equal settings, on HalfCheetah-v4."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks import scores
from benchmarks.trainers import rl_games_cheetah
from benchmarks.training import Training
from sapg_torchrl.app.parsing import compose
from sapg_torchrl.reporting import read_run

SEEDS = (11, 12, 13, 14, 15)


def agreement(out: Path) -> dict[str, list[Training]]:
    """Return both trainers' runs. Ours are also those of the table of scores."""
    (entry,) = (entry for entry in scores.ENTRIES if entry.task == "HalfCheetah-v4")
    folder = out / "study" / entry.task
    return {
        "our PPO": scores.trainings(entry, out / "scores", SEEDS),
        "rl-games' PPO": [
            Training(folder / f"seed_{seed}", (str(seed),), _last_return, _train) for seed in SEEDS
        ],
    }


def _train(folder: Path, options: Sequence[str]) -> None:
    frames = int(compose(["task=HalfCheetah-v4"]).max_frames)
    rl_games_cheetah.train(folder, int(options[0]), frames, "cpu", compiled=False)


def _last_return(folder: Path) -> dict[str, float | None]:
    return {"return": read_run(folder).score("return", last=0)}
