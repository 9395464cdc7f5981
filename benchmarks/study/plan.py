"""Which runs the study is made of."""

import functools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.study.measuring import measure
from benchmarks.training import Training
from sapg_torchrl.files import folder_name

HARD = "PlanarRegraspHard"
EASY = ("PlanarRegrasp", "PlanarThrow", "PlanarReorient")
FRAMES = {HARD: 1.2e7, **dict.fromkeys(EASY, 7e6)}
METHODS = {HARD: ("ppo", "sapg", "pbt", "cpo", "epo"), **dict.fromkeys(EASY, ("ppo", "sapg"))}
TUNING_SEEDS = {HARD: (1, 2), **dict.fromkeys(EASY, (1,))}
SEEDS = {HARD: range(101, 111), **dict.fromkeys(EASY, range(101, 106))}
ENVS, HORIZON, ENV_COUNTS = 3072, 16, (768, 3072, 12288)

# Written out, so that the study stays what it is when a preset changes.
_COMMON = {
    "num_envs": ENVS,
    "algo.horizon": HORIZON,
    "algo.epochs": 2,
    "algo.entropy_coeff": 0,
    "checkpoint_every": 40,
    "keep_checkpoints": "null",
}
_ABLATIONS = {
    "no borrowing": {"algo.aggregation": "none"},
    "symmetric": {"algo.aggregation": "symmetric"},
    "every follower row": {"algo.borrowed_ratio": "inf"},
    **{f"entropy scale {scale}": {"algo.entropy_scale": scale} for scale in (0, 0.005, 0.02)},
    "paper form": {"algo.form": "paper"},
}
_REMEDIES = {
    "SAPG, paper form, mu capped at 1": ("sapg", {"algo.form": "paper", "algo.max_weight": 1}),
    "SAPG, staggered": ("sapg", {"algo.stagger": 100}),
    "PPO, staggered": ("ppo", {"algo.stagger": 100}),
}


@dataclass(frozen=True)
class Arm:
    """A method on a task, with its options. Equal arms share their runs."""

    task: str
    method: str
    options: dict[str, object]

    def but(self, options: dict[str, object]) -> "Arm":
        """Return the arm with further options."""
        return replace(self, options=self.options | options)

    @property
    def name(self) -> str:
        """The options, in words that suit a folder."""
        words = [f"{key.removeprefix('algo.')}-{x}" for key, x in sorted(self.options.items())]
        return folder_name("_".join([self.method, *words]))


@dataclass(frozen=True)
class Study:
    """The runs under `out`. `machine` has options such as the device, which all of them get."""

    out: Path
    machine: tuple[str, ...] = ()

    def runs(self, arm: Arm, seeds: Sequence[int] | None = None) -> list[Training]:
        """Return an arm's runs, by default on the seeds that are reported."""
        options = {"task": arm.task, "algo": arm.method, "max_frames": FRAMES[arm.task]}
        options |= _COMMON | arm.options
        words = (*[f"{key}={value}" for key, value in options.items()], *self.machine)
        # Only the two main arms' states are compared.
        plain = arm.task == HARD and arm.method in ("ppo", "sapg") and len(arm.options) == 2
        measured = functools.partial(measure, keep_states=plain and seeds is None)
        folder = self.out / arm.task / arm.name
        return [
            Training(folder / f"seed_{seed}", (*words, f"seed={seed}"), measured)
            for seed in seeds or SEEDS[arm.task]
        ]

    def tuning(self) -> list[Training]:
        """Return the runs that choose the methods' settings."""
        arms = [arm for task in METHODS for method in METHODS[task] for arm in grid(task, method)]
        return [run for arm in arms for run in self.runs(arm, TUNING_SEEDS[arm.task])]

    def tuning_score(self, arm: Arm) -> float:
        """Return an arm's mean on the tuning seeds."""
        results = [run.result for run in self.runs(arm, TUNING_SEEDS[arm.task])]
        if None in results:
            raise SystemExit(f"The tuning of {arm.method} on {arm.task} is not finished.")
        return statistics.fmean(result["rate"] for result in results)

    def tuned(self, task: str, method: str) -> Arm:
        """Return the best of a method's grid."""
        return max(grid(task, method), key=self.tuning_score)

    def comparison(self, task: str) -> dict[str, Arm]:
        """Return each method, tuned."""
        return {method.upper(): self.tuned(task, method) for method in METHODS[task]}

    def ablations(self) -> dict[str, Arm]:
        """Return tuned SAPG with one thing changed."""
        sapg = self.tuned(HARD, "sapg")
        return {"SAPG": sapg} | {label: sapg.but(change) for label, change in _ABLATIONS.items()}

    def remedies(self) -> dict[str, Arm]:
        """Return further changes that might help."""
        return {name: self.tuned(HARD, algo).but(x) for name, (algo, x) in _REMEDIES.items()}

    def scaling(self, method: str) -> dict[int, Arm]:
        """Return a method at each number of envs, with the minibatch size that it was tuned at."""
        tuned = self.tuned(HARD, method)
        steps = {n: int(tuned.options["algo.minibatches"]) * n // ENVS for n in ENV_COUNTS}
        return {
            n: tuned if n == ENVS else tuned.but({"num_envs": n, "algo.minibatches": steps[n]})
            for n in ENV_COUNTS
        }

    def reported(self) -> list[Training]:
        """Return all other runs, part by part and within a part seed by seed."""
        parts = [
            [arm for task in METHODS for arm in self.comparison(task).values()],
            [
                *self.ablations().values(),
                *self.scaling("ppo").values(),
                *self.scaling("sapg").values(),
            ],
            list(self.remedies().values()),
        ]
        runs = [[run for arm in part for run in self.runs(arm)] for part in parts]
        return [run for part in runs for run in sorted(part, key=lambda run: run.folder.name)]


def grid(task: str, method: str) -> list[Arm]:
    """Return a method's four candidates: two minibatch sizes, with and without an entropy bonus."""
    key, bonus = ("coeff", 0.002) if method in ("ppo", "pbt") else ("scale", 0.005)
    return [
        Arm(task, method, {"algo.minibatches": count, f"algo.entropy_{key}": value})
        for count in (8, 16)
        for value in (0, bonus)
    ]
