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

WIDTH = 78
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
        lines = [self._title.center(WIDTH).rstrip(), "=" * WIDTH]
        lines += _wrapped(f"Formula: {self._formula}", 9)
        for name, value, other_name, other_value in self._facts:
            left, right = _pair(name, value, 38), _pair(other_name, other_value, 37)
            fits = len(left) + len(right) + 3 <= WIDTH
            lines += (
                [f"{left}   {right}".rstrip()] if fits else [*_wrapped(left, 4), right.rjust(WIDTH)]
            )
        for block in self._blocks:
            header, *rows = _aligned(block)
            lines += ["=" * WIDTH, header, "-" * WIDTH, *rows]
        lines.append("=" * WIDTH)
        if self._notes:
            lines += ["", "Notes:", *(line for note in self._notes for line in _wrapped(note, 4))]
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


def _wrapped(text: str, indent: int) -> list[str]:
    return textwrap.wrap(text, WIDTH, subsequent_indent=" " * indent, break_on_hyphens=False)


def _pair(name: str, value: str, width: int) -> str:
    return f"{name} {value.rjust(width - len(name) - 1)}"


def _aligned(block: Block) -> list[str]:
    """A label too long for its column gets a line of its own."""
    grid = [block.header, *block.rows]
    widths = [max(9, 2 + max(map(len, column))) for column in list(zip(*grid))[1:]]
    room = WIDTH - sum(widths)
    lines: list[str] = []
    for label, *cells in grid:
        if len(label) > room:
            lines, label = lines + _wrapped(label, 2), ""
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
