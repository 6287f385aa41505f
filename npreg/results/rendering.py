"""A statsmodels Summary whose every format keeps the user's text as text."""

import csv
import html
import io
import re
import textwrap
from itertools import chain
from typing import NamedTuple

from statsmodels.iolib.summary import Summary
from statsmodels.iolib.table import SimpleTable

#: The text is as wide as statsmodels', or as wide as its labels need, up to the greater limit.
WIDTH, _MOST_WIDTH = 78, 160
_LATEX = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


class Block(NamedTuple):
    header: list[str]
    rows: list[list[str]]


class SmoothSummary(Summary):
    def __init__(
        self,
        title: str,
        formula: str,
        facts: list[list[str]],
        blocks: list[Block],
        notes: list[str],
    ) -> None:
        """Each row of `facts` is two pairs of a name and a value."""
        super().__init__()
        self._title, self._formula, self._facts, self._blocks = title, formula, facts, blocks
        self._notes = [f"[{number}] {note}" for number, note in enumerate(notes, start=1)]
        self.tables = [SimpleTable(facts, title=title)]
        self.tables += [SimpleTable(block.rows, block.header) for block in blocks]
        self.extra_txt = "\n".join(["Notes:", *self._notes]) if notes else None

    def as_text(self) -> str:
        width = max([WIDTH, *map(_width, self._blocks)])
        left, right = (_needed([row[k : k + 2] for row in self._facts]) for k in (0, 2))
        width = max(width, min(left + 3 + right, _MOST_WIDTH))
        left = min(max(left, (width - 2) // 2), width - 3 - right)
        lines = [self._title.center(width).rstrip(), "=" * width]
        lines += _wrapped(f"Formula: {self._formula}", 9, width)
        for name, value, other_name, other_value in self._facts:
            first, second = (
                _pair(name, value, left),
                _pair(other_name, other_value, width - 3 - left),
            )
            if len(first) + 3 + len(second) <= width:
                lines.append(f"{first}   {second}".rstrip())
            else:
                lines += [*_wrapped(first, 4, width), second.rjust(width)]
        for block in self._blocks:
            header, *rows = _aligned(block, width)
            lines += ["=" * width, header, "-" * width, *rows]
        lines.append("=" * width)
        if self._notes:
            lines += [
                "",
                "Notes:",
                *(line for note in self._notes for line in _wrapped(note, 4, width)),
            ]
        return "\n".join(lines)

    def _grids(self) -> list[list[list[str]]]:
        return [self._facts, *([block.header, *block.rows] for block in self._blocks)]

    def as_html(self) -> str:
        parts = [f"<p><strong>{self._title}</strong><br/><code>{_html(self._formula)}</code></p>"]
        for number, grid in enumerate(self._grids()):
            cells = [list(map(_html, row)) for row in grid]
            table = SimpleTable(cells[1:], cells[0]) if number else SimpleTable(cells)
            parts.append(table.as_html())
        return "\n".join([*parts, *(f"<p>{_html(note)}</p>" for note in self._notes)])

    def as_latex(self) -> str:
        """Needs the booktabs package, as statsmodels' summaries do."""
        lines = [
            r"\begin{center}",
            rf"\textbf{{{self._title}}}\par",
            rf"\texttt{{{_latex(self._formula)}}}\par",
        ]
        for number, grid in enumerate(self._grids()):
            rows = [" & ".join(map(_latex, row)) + r" \\" for row in grid]
            columns = "l" + "r" * (len(grid[0]) - 1) if number else "lrlr"
            body = [rows[0], r"\midrule", *rows[1:]] if number else rows
            lines += [
                rf"\begin{{tabular}}{{{columns}}}",
                r"\toprule",
                *body,
                r"\bottomrule",
                r"\end{tabular}\par",
            ]
        notes = (_latex(note) + r"\par" for note in self._notes)
        return "\n".join([*lines, r"\end{center}", *notes])

    def as_csv(self) -> str:
        rows = [[self._title], ["Formula:", self._formula], *chain(*self._grids())]
        text = io.StringIO()
        cells = (map(_inert, row) for row in [*rows, *([note] for note in self._notes)])
        csv.writer(text, lineterminator="\n").writerows(cells)
        return text.getvalue()


def _wrapped(text: str, indent: int, width: int) -> list[str]:
    return textwrap.wrap(text, width, subsequent_indent=" " * indent, break_on_hyphens=False)


def _pair(name: str, value: str, width: int) -> str:
    return f"{name} {value.rjust(width - len(name) - 1)}"


def _needed(pairs: list[list[str]]) -> int:
    return max(len(name) + 1 + len(value) for name, value in pairs)


def _columns(block: Block) -> list[int]:
    """The widths of all but the labels."""
    return [
        max(9, 2 + max(map(len, column))) for column in list(zip(block.header, *block.rows))[1:]
    ]


def _width(block: Block) -> int:
    widths = (len(row[0]) + sum(_columns(block)) for row in [block.header, *block.rows])
    return max((width for width in widths if width <= _MOST_WIDTH), default=0)


def _aligned(block: Block, width: int) -> list[str]:
    """A label too long for any summary gets a line of its own."""
    grid, widths = [block.header, *block.rows], _columns(block)
    room = width - sum(widths)
    lines: list[str] = []
    for label, *cells in grid:
        if len(label) > room:
            lines, label = lines + _wrapped(label, 2, width), ""
        lines.append((label.ljust(room) + "".join(map(str.rjust, cells, widths))).rstrip())
    return lines


def _html(text: str) -> str:
    # In a span of its own, a dollar sign cannot pair with another in a notebook's MathJax.
    return html.escape(text).replace("$", "<span>$</span>")


def _latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula."""
    is_number = re.fullmatch(r"-([\d.e+-]+|inf)", text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) and not is_number else text
