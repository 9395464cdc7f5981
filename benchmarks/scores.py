"""Train and score the presets that PPO-and-Friends and rl_games publish scores for.

It prints the table of docs/results.md. Run it again to go on where it stopped. Runs of other code
or options are set aside and trained again. The SMAX presets need the extra `smax`, and
PressurePlate a checkout (docs/agents.md).
"""

import argparse
import contextlib
import functools
import io
import json
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.run_queue import run_all
from benchmarks.tables import print_table
from benchmarks.training import Training
from sapg_torchrl.files import folder_name
from sapg_torchrl.reporting import read_run

HEADING = ["`task=`", "Algorithm", "Score", "Each seed", "Published", "Frames", "Minutes"]


class Entry(NamedTuple):
    """A row of the table. With `sampled`, it is also played with sampled actions.

    `options` are for training, and `play_options` for scoring.

    Presets are tuned on seeds below 10. Move `first_seed` on when a score leads to a change.
    """

    task: str
    algo: str
    target: float | None
    seeds: int = 3
    options: tuple[str, ...] = ()
    beyond: float | None = None
    sampled: bool = False
    metric: str = "return"
    remark: str = ""
    first_seed: int = 11
    episodes: int = 100
    play_options: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The name of its runs' folder."""
        return folder_name(f"{self.task} {self.algo} {self.remark}".strip())


def _warehouse(task: str, target: float | None) -> Entry:
    on_rware = ("task.simulator=multiagent",)
    return Entry(
        task,
        "ippo",
        target,
        1,
        sampled=True,
        remark="on rware",
        play_options=on_rware,
        first_seed=21,
        episodes=48,
    )


def _battle(task: str, algo: str, target: float, first_seed: int = 11) -> Entry:
    return Entry(
        task,
        algo,
        target,
        1,
        metric="successes",
        remark="share of wins",
        episodes=1000,
        first_seed=first_seed,
    )


def _breakout(task: str, source: str) -> Entry:
    # A policy whose likeliest action is not to serve would wait for good.
    sampled = ("sample=true",)
    return Entry(
        task, "ppo", None, 1, remark=f"{source}, sampled", episodes=24, play_options=sampled
    )


ENTRIES = (
    Entry("CartPole-v1", "sapg", 500),
    Entry("Pendulum-v1", "sapg", -241.6),
    Entry("Acrobot-v1", "ppo", -82, first_seed=21),
    Entry("MountainCar-v0", "sapg", -105.1, first_seed=21),
    Entry("MountainCarContinuous-v0", "ppo", 92.0),
    Entry("LunarLander-v3", "ppo", 259.4, first_seed=31),
    Entry("LunarLanderContinuous-v3", "ppo", 281.7),
    Entry("InvertedPendulum-v4", "sapg", 1000),
    Entry("InvertedDoublePendulum-v4", "ppo", 9318.5),
    Entry("InvertedDoublePendulum-v4_sac", "sac", 9318.5, 1, first_seed=41),
    Entry("CartPole-v1", "rainbow", 475),
    Entry("LunarLander-v3", "rainbow", 200),
    Entry("Swimmer-v4", "ppo", 131.3),
    Entry("HalfCheetah-v4", "ppo", 4157.9, beyond=7600),
    Entry("Foraging-8x8-3p-2f-v3", "mappo", 0.25, sampled=True, first_seed=21),
    Entry("BipedalWalker-v3", "ppo", 319, 1),
    Entry("Hopper-v4", "ppo", 3211, 1),
    Entry("Walker2d-v4", "ppo", 3530, 1, beyond=6300, first_seed=21),
    Entry("Ant-v4", "ppo", 6298.3, 1, beyond=6200, first_seed=21),
    Entry("Humanoid-v4", "ppo", 6330.9, 1, beyond=10300, episodes=32, first_seed=21),
    _warehouse("rware-tiny-3ag-v2", 11.0),
    _warehouse("rware-small-4ag-v2", None),
    Entry("pressureplate-linear-4p-v0", "ippo", -19.27, 1, sampled=True),
    _battle("Smax3m", "ippo", 0.9, first_seed=31),
    _battle("Smax3m", "mappo", 0.9),
    _battle("Smax2s3z", "ippo", 0.8, first_seed=31),
    _battle("Smax2s3z", "mappo", 0.8, first_seed=21),
    Entry("Pendulum-v1", "sac", -241.6, 1, ("num_envs=48", "max_frames=6e4", "compile=true")),
    Entry(
        "MountainCarContinuous-v0",
        "ppo",
        None,
        1,
        ("algo.curiosity.weight=null",),
        remark="without curiosity",
    ),
    Entry(
        "ConnectFour",
        "ppo",
        None,
        1,
        metric="successes",
        episodes=2000,
        first_seed=21,
        remark="in self-play, share of wins",
    ),
    Entry("BipedalWalkerHardcore-v3", "ppo", 313, 1),
    Entry("HumanoidStandup-v4", "ppo", None, 1, episodes=32),
    Entry("Pong-v5", "ppo", 20, 1, episodes=24, first_seed=21),
    _breakout("Breakout-v5", "from RAM"),
    _breakout("Breakout-v5_pixels", "from pixels"),
)


def trainings(entry: Entry, out: Path, seeds: Sequence[int] = ()) -> list[Training]:
    """Return the entry's runs."""
    from sapg_torchrl.app.config.parsing import compose

    options = (f"task={entry.task}", f"algo={entry.algo}", *entry.options)
    if compose(options).task.simulator == "envpool":
        options += ("task.kwargs.num_threads=1",)
    measure = functools.partial(_play, entry=entry)
    return [
        Training(out / entry.name / f"seed_{seed}", (*options, f"seed={seed}"), measure)
        for seed in seeds or range(entry.first_seed, entry.first_seed + entry.seeds)
    ]


def _play(folder: Path, entry: Entry) -> dict[str, Any]:
    from sapg_torchrl.app.cli import main

    def play(*options: str) -> dict[str, Any]:
        options += entry.play_options
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            main(["play", f"checkpoint={folder}", f"episodes={entry.episodes}", *options])
        return json.loads(printed.getvalue().splitlines()[-1])

    result = play() | {"frames": read_run(folder).frames}
    return result | ({"sampled": play("sample=true")["return"]} if entry.sampled else {})


def current_results(entry: Entry, out: Path) -> list[dict[str, Any]]:
    """Return those of the entry's results that today's code and options made."""
    if not (out / entry.name).is_dir():
        return []
    return [result for x in trainings(entry, out) if (result := x.current_result)]


def row(entry: Entry, results: list[dict[str, Any]]) -> list[str]:
    """Return the cells of an entry, given the results that it has so far."""
    published = "" if entry.target is None else f"{entry.target:,g}"
    published += "" if entry.beyond is None else f" ({entry.beyond:,g})"
    start = [f"`{entry.task}`", f"{entry.algo.upper()} {entry.remark}".strip()]
    if not results:
        return [*start, "not run", "", published, "", ""]
    scores = [result[entry.metric] for result in results]
    mean = statistics.fmean(scores)
    short = entry.target is not None and mean < entry.target
    times = [result["cpu_seconds"] for result in results]
    score = f"**{_number(mean)}, short**" if short else _number(mean)
    if entry.sampled:
        score += f" ({_number(statistics.fmean(result['sampled'] for result in results))} sampled)"
    return [
        *start,
        score,
        ", ".join(map(_number, scores)) if len(scores) > 1 else "one",
        published,
        f"{statistics.fmean(result['frames'] for result in results) / 1e6:.2g}M",
        "continued" if None in times else f"{statistics.fmean(times) / 60:.1f}",
    ]


def _number(score: float) -> str:
    return f"{score:,.{0 if abs(score) >= 1000 else 1 if abs(score) >= 10 else 3}f}"


def main() -> None:
    """Read the arguments, train what is missing, and print the table."""
    parser = argparse.ArgumentParser("python -m benchmarks.scores", description=__doc__)
    tasks = list(dict.fromkeys(entry.task for entry in ENTRIES))
    parser.add_argument("--tasks", nargs="*", choices=tasks, default=tasks, help="those to train")
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    args = parser.parse_args()
    chosen = [entry for task in args.tasks for entry in ENTRIES if entry.task == task]
    try:
        run_all([x for one in chosen for x in trainings(one, args.out)], args.jobs)
    finally:
        print_table(HEADING, [row(entry, current_results(entry, args.out)) for entry in ENTRIES])


if __name__ == "__main__":
    main()
