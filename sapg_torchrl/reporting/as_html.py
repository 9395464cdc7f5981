"""The report as one page, which loads nothing and runs no script."""

import html
import re
from collections.abc import Sequence

from sapg_torchrl.reporting.document import MARKS, Block, Figure, Heading, Table
from sapg_torchrl.reporting.text import visible

_HEAD = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff;
  max-width: 66rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h2 { margin-top: 2.5rem; border-bottom: 2px solid #1a1a1a; }
p, figcaption { color: #555; }
figure { margin: 1.5rem 0; }
svg { display: block; width: 100%; min-width: 40rem; height: auto; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-size: 14px; }
th, td { padding: .3rem .7rem; text-align: left; vertical-align: top; }
th { background: #f3f3f3; }
td { border-bottom: 1px solid #ddd; white-space: pre-wrap; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
td.marks { color: #9c3d00; min-width: 12rem; max-width: 16rem; }
</style>"""


def as_html(title: str, blocks: Sequence[Block]) -> str:
    """Return the file's text."""
    body = "\n".join(_block(block, place) for place, block in enumerate(blocks))
    return f"{_HEAD}\n<title>{_escaped(title)}</title>\n</head>\n<body>\n{body}\n</body>\n</html>\n"


def _block(block: Block, place: int) -> str:
    if isinstance(block, Heading):
        return f"<h{block.level}>{_escaped(block.text)}</h{block.level}>"
    if isinstance(block, Figure):
        picture = f'<div class="wide">{_with_own_ids(block.svg, f"f{place}-")}</div>'
        return f"<figure>{picture}<figcaption>{_escaped(block.caption)}</figcaption></figure>"
    if isinstance(block, Table):
        rows = "\n".join(_row(block, cells, "td") for cells in block.rows)
        head = f"<thead>{_row(block, block.header, 'th')}</thead>"
        return f'<div class="wide"><table>\n{head}\n<tbody>\n{rows}\n</tbody></table></div>'
    return f"<p>{_escaped(block.text)}</p>"


def _row(table: Table, cells: Sequence[str], tag: str) -> str:
    kinds = dict.fromkeys(table.numeric, ' class="number"')
    if table.header[-1] == MARKS:
        kinds[len(cells) - 1] = ' class="marks"'
    inner = (f"<{tag}{kinds.get(n, '')}>{_escaped(text)}</{tag}>" for n, text in enumerate(cells))
    return f"<tr>{''.join(inner)}</tr>"


def _with_own_ids(svg: str, prefix: str) -> str:
    """Keep the ids of one figure apart from those of the others on the page."""
    ids = re.compile(r' id="|href="#|url\(#')
    return re.sub(r"<[^>]*>", lambda tag: ids.sub(rf"\g<0>{prefix}", tag[0]), svg)


def _escaped(text: str) -> str:
    return html.escape(visible(text))
