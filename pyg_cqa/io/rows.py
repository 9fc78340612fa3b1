"""The rows and cells of delimited text.

Python's ``csv`` cannot be used here: it does not say whether a cell was quoted, and it drops the
quotes from a name such as ``"Weird Al" Yankovic``, which graph dumps write unescaped.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

QUOTED = r'"((?:[^"]|"")*+)"'
_WHOLLY_QUOTED = re.compile(QUOTED)


class Row(NamedTuple):
    """A row's cells, less any empty ones at its end, and the bytes that it spans."""

    cells: list[str]
    start: int
    stop: int
    width: int

    @property
    def is_remark(self) -> bool:
        """Whether the row starts as a comment does. So may a fact: ``#metoo`` is a name."""
        return self.cells[0].startswith("#")


def split_rows(data: bytes, separator: str, start: int = 0) -> Iterator[Row]:
    """The rows from byte ``start`` on, without the empty ones."""
    mark = re.escape(separator)
    pad = " *+" if separator == "\t" else "[ \t]*+"
    after = " *?" if separator == " " else pad
    cell = rf"({pad}(?:{QUOTED}{after}|[^{mark}\r\n]*+))(?:({mark})|\r\n?|\n|\Z)"
    cells = []
    for match in re.compile(cell.encode()).finditer(data, start):
        cells.append(unquote(match[1].decode()))
        if match[3] is None:
            width = len(cells)
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(cells, start, match.end(), width)
            cells, start = [], match.end()


def unquote(cell: str) -> str:
    """A cell without the padding around it, and without quotes that enclose all of it."""
    cell = cell.strip(" \t")
    if cell.startswith('"') and (match := _WHOLLY_QUOTED.fullmatch(cell)):
        return match[1].replace('""', '"')
    return cell
