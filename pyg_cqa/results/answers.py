"""Ranked answers, as Python objects, a table, HTML, a data frame or JSON."""

from __future__ import annotations

import csv
import html
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, overload

from rich.cells import cell_len

from pyg_cqa.errors import QueryError
from pyg_cqa.results.explanation import Explanation
from pyg_cqa.text import format_score, printable

if TYPE_CHECKING:
    import pandas as pd

_INEXACT = "only the best candidates of a cycle were tried, so predicted scores are bounds"


@dataclass(frozen=True)
class Answer:
    """One entity as an answer to a query.

    Attributes:
        entity: Its name.
        score: From 0 to 1.
        known: Whether the stored facts alone make it an answer.
        label: Its display label, or else its name.
        exact: False if a cycle had more candidates than were tried. The score is then a lower
            bound, or an upper one where that cycle is negated. ``known`` is always exact.
    """

    entity: str
    score: float
    known: bool
    label: str
    exact: bool
    _explain: Callable[[str], Explanation] | None = field(default=None, repr=False, compare=False)

    def explain(self) -> Explanation:
        """The links behind the score."""
        if self._explain is None:
            raise QueryError("a copied answer has no model; use reasoner.explain(query, entity)")
        return self._explain(self.entity)

    def __reduce__(self) -> tuple[type[Answer], tuple[Any, ...]]:
        return Answer, tuple(self.to_dict().values())  # Without the model behind it.

    def to_dict(self) -> dict[str, Any]:
        """The attributes, as JSON values."""
        return {name: getattr(self, name) for name in _FIELDS}


_FIELDS = ("entity", "score", "known", "label", "exact")


class Answers(Sequence[Answer]):
    """The answers to one query: best first, and known ones first among equals."""

    def __init__(self, answers: Sequence[Answer]) -> None:
        self._answers = tuple(answers)

    @overload
    def __getitem__(self, index: int) -> Answer: ...
    @overload
    def __getitem__(self, index: slice) -> Answers: ...
    def __getitem__(self, index: int | slice) -> Answer | Answers:
        return Answers(self._answers[index]) if isinstance(index, slice) else self._answers[index]

    def __len__(self) -> int:
        return len(self._answers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Answers) and self._answers == other._answers

    def to_json(self) -> str:
        """A JSON list with one object per answer."""
        return json.dumps([answer.to_dict() for answer in self])

    def to_csv(self) -> str:
        """CSV for a spreadsheet: a name that it would take for a formula gets a ``'`` before it."""
        stream = io.StringIO()
        rows = ([_inert(cell) for cell in answer.to_dict().values()] for answer in self)
        csv.writer(stream, lineterminator="\n").writerows([_FIELDS, *rows])
        return stream.getvalue()

    def to_dataframe(self) -> pd.DataFrame:
        """One row per answer."""
        import pandas as pd

        return pd.DataFrame([answer.to_dict() for answer in self], columns=list(_FIELDS))

    def _table(self) -> list[tuple[str, str, str]]:
        return [("entity", "score", "status")] + [
            (
                printable(a.entity if a.label == a.entity else f"{a.label} ({a.entity})"),
                format_score(a.score),
                "known" if a.known else "predicted",
            )
            for a in self
        ]

    def _notes(self) -> list[str]:
        if not self:
            return ["No answers."]
        return [] if all(answer.exact for answer in self) else [f"Note: {_INEXACT}."]

    def __repr__(self) -> str:
        table = self._table()
        width = max(cell_len(name) for name, _, _ in table)
        lines = [
            f"{name}{' ' * (width - cell_len(name))}  {score:>7}  {status}"
            for name, score, status in table
        ]
        return "\n".join(lines + self._notes())

    def _repr_html_(self) -> str:
        # These two classes keep a notebook from typesetting names that hold dollar signs.
        rows = [
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for i, row in enumerate(self._table())
            for tag in ["td" if i else "th"]
        ]
        notes = "".join(f"<p>{note}</p>" for note in self._notes())
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>{notes}'


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)
