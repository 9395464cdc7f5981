"""A conversion as text."""

import textwrap
from collections.abc import Mapping
from typing import Any

import yaml

from sapg_torchrl.app.rl_games.conversion import Conversion


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _list(dumper: yaml.SafeDumper, items: list[Any]) -> yaml.Node:
    inline = not any(isinstance(item, str) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=inline)


_Dumper.add_representer(list, _list)


def preset(conversion: Conversion, source: str, remarks: list[str]) -> str:
    """Return the preset's file, with `remarks` as comments."""
    comments = "".join(f"# {line}\n" for line in [printable(f"Imported from {source}."), *remarks])
    values = yaml.dump(conversion.values, Dumper=_Dumper, sort_keys=False, width=100)
    algo = f"defaults:\n  - override /algo: {conversion.algo}\n"
    return f"# @package _global_\n{comments}{algo}\n{values}"


def listing(heading: str, reasons: Mapping[str, str]) -> list[str]:
    """Return the lines that list keys under a heading, with one reason for those that share it."""
    keys: dict[str, list[str]] = {}
    for key, reason in reasons.items():
        keys.setdefault(reason, []).append(key)
    lines = [heading] if keys else []
    for reason, names in keys.items():
        text = printable(f"{', '.join(names)}: {reason}")
        indents: Any = {"initial_indent": "  ", "subsequent_indent": "    "}
        lines += textwrap.wrap(text, 98, break_long_words=False, break_on_hyphens=False, **indents)
    return lines


def printable(text: str) -> str:
    """Return `text` on one line, so that a key's name cannot end the comment that holds it."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)
