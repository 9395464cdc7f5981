"""A task's scores, and the marks that say how far they can be compared."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sapg_torchrl.reporting.grouping import without_repeats
from sapg_torchrl.reporting.runs import Groups, Run
from sapg_torchrl.reporting.statistics import interval, iqm


class RunSummary(NamedTuple):
    """A run's score, and what is to be said about it."""

    run: Run
    score: float | None
    marks: list[str]


class GroupSummary(NamedTuple):
    """A group's figures, over the runs in `scored`. Frames and seconds are medians."""

    label: str
    runs: list[RunSummary]
    scored: list[Run]
    iqm: float | None
    interval: tuple[float, float] | None
    frames: int
    seconds: float
    marks: list[str]


class TaskSummary(NamedTuple):
    """The groups that trained on one task."""

    title: str
    metric: str
    groups: list[GroupSummary]


def summarize(title: str, groups: Groups, metric: str | None, last: float) -> TaskSummary:
    """Score one task's groups. Without a `metric`, it is `successes` if they log that."""
    started = [run for runs in groups.values() for run in runs if run.frames]
    if metric is None:
        logged = started and all("successes" in run.metrics for run in started)
        metric = "successes" if logged else "return"
    summaries = [_summarize_group(label, runs, metric, last) for label, runs in groups.items()]
    compared = [group for group in summaries if group.scored]
    scored = [run for group in compared for run in group.scored]
    longest = max((group.frames for group in compared), default=0)
    budgets = {frozenset(run.max_frames for run in group.scored) for group in compared}
    for group in compared:
        if longest - group.frames >= _iteration_frames(scored):
            group.marks.append("fewer frames than another group")
        if len(budgets) > 1:
            group.marks.append("max_frames differs between groups")
    return TaskSummary(title, metric, summaries)


def _summarize_group(label: str, runs: Sequence[Run], metric: str, last: float) -> GroupSummary:
    score_of = {run: score for run in runs if (score := run.score(metric, last)) is not None}
    scored = without_repeats(score_of)
    scores = [score_of[run] for run in scored]
    frames = [run.frames for run in scored]
    short = [run for run in scored if max(frames) - run.frames >= _iteration_frames(scored)]

    marks = []
    if unfinished := sum(not run.finished for run in runs):
        marks.append(f"unfinished: {unfinished} of {len(runs)}")
    if solved := sum(run.solved for run in scored):
        marks.append(f"stopped at stop_score: {solved} of {len(runs)}")
    if short:
        marks.append(f"unequal frames: {min(frames):,} to {max(frames):,}")
    if len({run.max_frames for run in scored}) > 1:
        marks.append("unequal max_frames")
    if metric in ("return", "successes") and any("self_play/score" in x.metrics for x in scored):
        marks.append("self-play: scored against its own copies")
    if len(scored) < len(runs):
        marks.append(f"left out: {len(runs) - len(scored)} of {len(runs)}")

    rows = []
    for run in runs:
        own = [_state(run)] if run.solved or not run.finished else []
        if run in short:
            own.append("shorter than others of its group")
        if run not in scored:
            why = "another run has this seed" if run in score_of else f"no {metric} logged"
            own.append(f"left out: {why}")
        if run.bad_lines:
            own.append(f"unreadable lines: {run.bad_lines}")
        rows.append(RunSummary(run, score_of.get(run), own))

    return GroupSummary(
        label=label,
        runs=rows,
        scored=scored,
        iqm=iqm(scores) if scores else None,
        interval=interval(scores),
        frames=round(float(np.median([run.frames for run in scored or runs]))),
        seconds=float(np.median([run.seconds for run in scored or runs])),
        marks=marks,
    )


def _state(run: Run) -> str:
    if run.solved:
        return "stopped at stop_score"
    if run.max_frames is None:
        return "unfinished"
    return f"unfinished ({100 * run.frames // run.max_frames}%)"


def _iteration_frames(runs: Sequence[Run]) -> float:
    """Return the largest batch, since runs of one `max_frames` end less than that apart."""
    steps = [np.diff(run.metrics["frames"][-2:], prepend=0)[-1] for run in runs]
    return float(max(*steps, 1))
