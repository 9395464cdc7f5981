"""What the trainer, which writes run folders, and the reports, which read them, agree on."""

from collections.abc import Mapping
from typing import Any

CONFIG, METRICS = "config.yaml", "metrics.jsonl"

MACHINE_OPTIONS = (
    *("task.python", "task.workers", "task.ray_address"),
    *(
        f"task.kwargs.{name}"
        for name in ("sim_device", "start_timeout", "step_timeout", "verbose", "num_threads")
    ),
)
"""These say where and how patiently a task is run, not what it is."""


def flat_options(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return a nested config's values by their dotted names."""
    leaves: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        leaves |= flat_options(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
    return leaves
