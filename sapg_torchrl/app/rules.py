"""What an option's value may be."""

import copy
import math
from collections.abc import Callable
from dataclasses import field
from typing import Any

Rule = tuple[Callable[[Any], bool], str]

POSITIVE: Rule = (lambda x: 0 < x < math.inf, "a positive number")
NOT_NEGATIVE: Rule = (lambda x: 0 <= x < math.inf, "zero or a positive number")
FINITE: Rule = (math.isfinite, "a finite number")
FRACTION: Rule = (lambda x: 0 <= x <= 1, "between 0 and 1")
SEED: Rule = (lambda x: 0 <= x < 2**32, "between 0 and 2^32 - 1")
WIDTHS: Rule = (lambda x: all(width >= 1 for width in x), "a list of positive widths")


def one_of(*choices: str) -> Rule:
    """Return the rule that a value is among `choices`."""
    return (lambda x: x in choices, f"one of {', '.join(choices)}")


def option(default: Any, rule: Rule) -> Any:
    """Return a dataclass field whose value, unless it is None, has to obey `rule`."""
    if isinstance(default, list):
        return field(default_factory=lambda: copy.deepcopy(default), metadata={"rule": rule})
    return field(default=default, metadata={"rule": rule})
