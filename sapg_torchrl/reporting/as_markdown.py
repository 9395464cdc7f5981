"""The report as Markdown, which links to its figures."""

import re
from collections.abc import Iterable, Sequence

from sapg_torchrl.reporting.document import Block, Figure, Heading, Table
from sapg_torchrl.reporting.text import visible

# An underscore inside a word starts no emphasis.
_MARKUP = re.compile(r"[\\`*\[\]|#]|(?<![^\W_])_|_(?![^\W_])")
# Not every dialect takes a backslash before these.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "~": "&#126;", "$": "&#36;"})


def as_markdown(blocks: Sequence[Block]) -> str:
    """Return the file's text."""
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    if isinstance(block, Heading):
        return f"{'#' * block.level} {_escaped(block.text)}"
    if isinstance(block, Figure):
        return f"![Learning curves]({block.name})\n\n{_escaped(block.caption)}"
    if isinstance(block, Table):
        rule = ("---:" if place in block.numeric else "---" for place in range(len(block.header)))
        header, *rows = (_row(map(_escaped, cells)) for cells in (block.header, *block.rows))
        return "\n".join([header, _row(rule), *rows])
    return _escaped(block.text)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", visible(text)).translate(_ENTITIES)
