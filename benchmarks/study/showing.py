"""The study's figures and tables, from whichever runs are done."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from benchmarks.study import diversity
from benchmarks.study.agreement import agreement
from benchmarks.study.measuring import STATES
from benchmarks.study.plan import EASY, HARD, METHODS, Arm, Study, grid
from benchmarks.training import Training, print_table
from sapg_torchrl.reporting import Run, draw_bands, draw_policies, interval, iqm, read_run
from sapg_torchrl.reporting.figures import COLOURS

_WIDTHS = (4, 8, 16, 32)


def show(study: Study, out: Path, folder: Path) -> None:
    """Print the tables, and write the figures into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    with _figure(folder / "agreement.png", 1) as (axes,):
        _agreement(axes, agreement(out))
    _tuning(study)
    with _figure(folder / "comparison.png", 2, 2) as panels:
        for axes, task in zip(panels, (HARD, *EASY), strict=True):
            _arms(axes, task, study, study.comparison(task))
    with _figure(folder / "ablations.png", 2) as panels:
        _arms(panels[0], "Ablations", study, study.ablations())
        _arms(panels[1], "Remedies", study, study.remedies())
    with _figure(folder / "scaling.png", 1) as (axes,):
        _scaling(axes, study)
    main = {name: study.runs(study.comparison(HARD)[name]) for name in ("PPO", "SAPG")}
    with _figure(folder / "diversity.png", 2) as panels:
        _diversity(panels, main)
    with _figure(folder / "healthy.png", 3) as panels:
        runs = _read(main["SAPG"])
        draw_policies(panels[0], runs, "successes")
        for axes, metric in zip(panels[1:], ("ess", "kl"), strict=True):
            draw_bands(axes, {"SAPG": runs}, metric, legend=False)


@contextlib.contextmanager
def _figure(path: Path, columns: int, rows: int = 1) -> Iterator[list[Any]]:
    figure = Figure(figsize=(min(5.5 * columns, 12), 3.6 * rows), layout="constrained")
    yield list(figure.subplots(rows, columns, squeeze=False).flat)
    figure.savefig(path, dpi=90)


def _read(trainings: Sequence[Training]) -> list[Run]:
    return [read_run(training.folder) for training in trainings if training.result]


def _rates(trainings: Sequence[Training]) -> list[float]:
    return [training.result["rate"] for training in trainings if training.result]


def _summary(scores: Sequence[float], digits: int = 1) -> str:
    if not len(scores):
        return "not run"
    bounds = " to ".join(f"{x:,.{digits}f}" for x in interval(scores) or ())
    return f"{iqm(scores):,.{digits}f}" + (f" ({bounds})" if bounds else "")


def _tuning(study: Study) -> None:
    rows = [
        [task, method.upper(), *[f"{study.tuning_score(arm):.1f}" for arm in grid(task, method)]]
        for task, methods in METHODS.items()
        for method in methods
    ]
    print_table(["Task", "Method", "8 steps", "8, bonus", "16 steps", "16, bonus"], rows)


def _arms(axes: Any, title: str, study: Study, arms: Mapping[str, Arm]) -> None:
    runs, rows = {name: _read(study.runs(arm)) for name, arm in arms.items()}, []
    for name, arm in arms.items():
        rates = _rates(study.runs(arm))
        finals = [[run.score(key) for run in runs[name]] for key in ("successes", "ess")]
        known = [[x for x in scores if x is not None] for scores in finals]
        figures = [f"{iqm(x):.{n}f}" if x else "" for x, n in zip(known, (1, 2), strict=True)]
        each = " ".join(f"{rate:.0f}" for rate in sorted(rates))
        rows.append([name, _summary(rates), *figures, each])
    print_table([title, "Rate", "Successes an episode", "ESS", "Each seed's rate"], rows)
    if drawn := {name: own for name, own in runs.items() if own}:
        draw_bands(axes, drawn, "successes")
    axes.set_title(title)


def _scaling(axes: Any, study: Study) -> None:
    rows = []
    for method, colour in zip(("ppo", "sapg"), COLOURS, strict=False):
        rates = {n: _rates(study.runs(arm)) for n, arm in study.scaling(method).items()}
        rows.append([method.upper(), *[f"{_summary(x)}, {len(x)} seeds" for x in rates.values()]])
        done = {n: x for n, x in rates.items() if x}
        axes.plot(list(done), list(map(iqm, done.values())), color=colour, label=method.upper())
        for count, scores in done.items():
            axes.plot([count] * len(scores), scores, ".", color=colour, alpha=0.5)
    axes.set(xscale="log", xlabel="envs", ylabel="successes in 1,000 steps")
    axes.set_xticks(list(rates), list(map(str, rates)))
    axes.minorticks_off()
    axes.legend(frameon=False)
    print_table(["Envs", *[f"{count:,}" for count in rates]], rows)


def _diversity(panels: Sequence[Any], main: Mapping[str, Sequence[Training]]) -> None:
    files = {
        name: [np.load(x.folder / STATES) for x in own if x.result] for name, own in main.items()
    }
    sets = {name: [file["trained"] for file in own] for name, own in files.items()}
    sets["untrained"] = [file["untrained"] for file in files["PPO"]]
    count = min(len(states) for own in sets.values() for states in own)
    states = torch.tensor(np.stack([x[:count] for own in sets.values() for x in own])).float()
    states, sizes = diversity.standardized(states), [len(own) for own in sets.values()]
    pca = diversity.pca_errors(states)
    mlp = torch.stack([diversity.mlp_errors(states, width) for width in _WIDTHS], 1)
    rows = []
    for name, colour, *errors in zip(
        sets, COLOURS, pca.split(sizes), mlp.split(sizes), strict=False
    ):
        for axes, x, error in zip(panels, (range(pca.shape[1]), _WIDTHS), errors, strict=True):
            axes.plot(x, [iqm(column) for column in error.T.tolist()], color=colour, label=name)
        rows.append([name, *[_summary(x.tolist(), 3) for x in (errors[0][:, 8], errors[1][:, 1])]])
    for axes, label in zip(panels, ("principal components", "hidden units"), strict=True):
        axes.set(xlabel=label, ylabel="reconstruction error")
        axes.legend(frameon=False)
    print_table(["States of", "8 components", "8 hidden units"], rows)


def _agreement(axes: Any, trainings: Mapping[str, Sequence[Training]]) -> None:
    rows = []
    for (name, own), colour in zip(trainings.items(), COLOURS, strict=False):
        # All envs end their episodes together, so a return is news only where it changes.
        curves = [run.curve("return") for run in _read(own)]
        curves = [np.stack(curve)[:, np.diff(curve[1], prepend=np.inf) != 0] for curve in curves]
        if not curves:
            continue
        length = min(curve.shape[1] for curve in curves)
        frames, returns = curves[0][0, :length] / 1e6, np.stack([x[1, :length] for x in curves])
        axes.plot(frames, [iqm(column) for column in returns.T], color=colour, label=name)
        axes.plot(frames, returns.T, color=colour, linewidth=0.5, alpha=0.5)
        rows.append([name, str(len(curves)), *[_summary(column, 0) for column in returns.T]])
    if rows:
        axes.set(xlabel="millions of frames", ylabel="return")
        axes.legend(frameon=False)
        episodes = range(1, min(map(len, rows)) - 1)
        print_table(["Trainer", "Seeds", *[f"Episode {k}" for k in episodes]], rows)
