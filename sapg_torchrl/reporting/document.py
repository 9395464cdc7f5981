"""What the Markdown and the HTML page both say, as plain text that each of them escapes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sapg_torchrl.files import folder_name
from sapg_torchrl.reporting.figures import curves_svg, other_policies, policies_svg
from sapg_torchrl.reporting.grouping import UNSET, differing, settings
from sapg_torchrl.reporting.statistics import MIN_SEEDS
from sapg_torchrl.reporting.summary import GroupSummary, TaskSummary
from sapg_torchrl.reporting.text import counted, duration, number

MARKS = "Marks"
"""The heading of the column that warns."""

_NOTHING = "\N{EN DASH}"
_ENOUGH_SEEDS = 10


class Heading(NamedTuple):
    """The title is of level 1."""

    level: int
    text: str


class Paragraph(NamedTuple):
    """Running text."""

    text: str


class Table(NamedTuple):
    """The columns in `numeric` are aligned to the right."""

    header: list[str]
    rows: list[list[str]]
    numeric: range = range(0)


class Figure(NamedTuple):
    """An SVG, and the name of its file."""

    name: str
    svg: str
    caption: str


Block = Heading | Paragraph | Table | Figure


def compose(
    title: str, tasks: Sequence[TaskSummary], last: float, skipped: Sequence[str]
) -> list[Block]:
    """Return the report from top to bottom."""
    runs = sum(len(group.runs) for task in tasks for group in task.groups)
    score = f"its mean over the last {100 * last:g}% of its frames" if last else "its last value"
    blocks: list[Block] = [
        Heading(1, title),
        Paragraph(
            f"{counted(runs, 'run')} of {counted(len(tasks), 'task')}. A run's score is {score}. "
            "A group's is the interquartile mean (IQM) over its seeds, with a 95% bootstrap "
            "interval. Its frames and wall time are medians."
        ),
    ]
    for place, task in enumerate(tasks, 1):
        blocks += [Heading(2, task.title), *_scores(task), *_figures(task, place), *_details(task)]
    if skipped:
        blocks += [Heading(2, "Not runs"), Table(["Left out"], [[line] for line in skipped])]
    return blocks


def _scores(task: TaskSummary) -> Iterator[Block]:
    header = ["Group", "Seeds", f"IQM of {task.metric}", "95% interval", "Frames", "Wall time"]
    rows = [
        [
            *(group.label, str(len(group.scored)), _score(group.iqm), _interval(group)),
            *(f"{group.frames:,}", duration(group.seconds), "; ".join(group.marks)),
        ]
        for group in task.groups
    ]
    yield _marked(header, rows, range(1, 6))
    seeds = [len(group.scored) for group in task.groups]
    notes = []
    if any(count < MIN_SEEDS for count in seeds):
        notes.append(f"An interval needs at least {MIN_SEEDS} seeds.")
    if any(MIN_SEEDS <= count < _ENOUGH_SEEDS for count in seeds):
        notes.append(f"With under {_ENOUGH_SEEDS} seeds, intervals tend to be too narrow.")
    if any(group.marks for group in task.groups):
        notes.append("Each run is scored where it ends, so compare marked groups with care.")
    if notes:
        yield Paragraph(" ".join(notes))


def _figures(task: TaskSummary, place: int) -> Iterator[Block]:
    stem = f"{place}-{folder_name(task.title).encode('ascii', 'ignore').decode()[:40]}"
    groups = {group.label: group.scored for group in task.groups if group.scored}
    if not groups:
        yield Paragraph(f"No run of this task has logged {task.metric}.")
        return
    caption = (
        "The IQM over seeds, in its 95% interval or the range of two seeds. Thin lines are single "
        "runs, where not all of their group have a value."
    )
    yield Figure(f"{stem}-curves.svg", curves_svg(groups, task.metric), caption)
    if several := {x: runs for x, runs in groups.items() if other_policies(runs, task.metric)}:
        caption = "Each policy beside the leader, as the IQM over seeds."
        yield Figure(f"{stem}-policies.svg", policies_svg(several, task.metric), caption)


def _details(task: TaskSummary) -> Iterator[Block]:
    own = [[settings(row.run) for row in group.runs] for group in task.groups]
    if keys := differing([one for group in own for one in group]):
        rows = [
            [key, *(", ".join(dict.fromkeys(x.get(key, UNSET) for x in group)) for group in own)]
            for key in keys
        ]
        table = [["Option", *(group.label for group in task.groups)], *rows]
        if len(task.groups) > len(keys):
            table[0][0] = "Group"
            table = [list(column) for column in zip(*table, strict=True)]
        yield Heading(3, "Options that differ")
        yield Table(table[0], table[1:])
    rows = [
        [
            *(run.name, group.label, _NOTHING if run.seed is None else str(run.seed)),
            *(_score(score), f"{run.frames:,}", duration(run.seconds), "; ".join(marks)),
        ]
        for group in task.groups
        for run, score, marks in group.runs
    ]
    yield Heading(3, "Runs")
    yield _marked(["Run", "Group", "Seed", "Score", "Frames", "Wall time"], rows, range(2, 6))


def _marked(header: list[str], rows: list[list[str]], numeric: range) -> Table:
    """Return a table whose rows end in their marks, without that column if it is empty."""
    if any(row[-1] for row in rows):
        return Table([*header, MARKS], rows, numeric)
    return Table(header, [row[:-1] for row in rows], numeric)


def _score(score: float | None) -> str:
    return _NOTHING if score is None else number(score)


def _interval(group: GroupSummary) -> str:
    return " to ".join(map(number, group.interval)) if group.interval else "too few seeds"
