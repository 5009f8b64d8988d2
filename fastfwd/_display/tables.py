"""Tables as text, HTML and data frames."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from html import escape
from textwrap import fill
from typing import Any

from fastfwd._extras import require
from fastfwd._inputs import options

TextRows = Sequence[Sequence[str]]


def text_table(header: Sequence[str], rows: TextRows, left: Collection[int] = ()) -> str:
    """Aligned columns: those at the positions `left` to the left, the others to the right."""
    lines = [[" ".join(text.split()) for text in row] for row in [header, *rows]]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]

    def pad(position: int, text: str) -> str:
        space = " " * (widths[position] - _width(text))
        return text + space if position in left else space + text

    return "\n".join("  ".join(map(pad, range(len(line)), line)).rstrip() for line in lines)


def _width(text: str) -> int:
    """Terminal cells: East Asian characters take two, and accents none."""
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text if not unicodedata.combining(c))


def html_table(header: Sequence[str], rows: TextRows, left: Collection[int] = ()) -> str:
    """The same table for a notebook. The classes stop it from reading dollar signs as mathematics."""

    def line(row: Sequence[str], tag: str) -> str:
        sides = ("left" if position in left else "right" for position in range(len(row)))
        cells = (f'<{tag} style="text-align:{s}">{escape(t)}</{tag}>' for s, t in zip(sides, row, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    head, body = line(header, "th"), "".join(line(row, "td") for row in rows)
    return f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'


def to_frame(columns: Mapping[str, Any], library: str) -> Any:
    """A pandas or polars data frame of the columns."""
    module = require(options.choice(library, "library", ("pandas", "polars")), "to_frame()")
    return module.DataFrame(columns, **({"strict": False} if library == "polars" else {}))


def text_page(above: Sequence[str], table: str, below: Sequence[str]) -> str:
    """A table between lines of prose."""
    return "\n".join([*(fill(line, 100) for line in above), "", table, "", *(fill(line, 100) for line in below)])


def html_page(above: Sequence[str], table: str, below: Sequence[str]) -> str:
    first, last = ("<br>".join(map(escape, lines)) for lines in (above, below))
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{first}</p>{table}<p>{last}</p></div>'
