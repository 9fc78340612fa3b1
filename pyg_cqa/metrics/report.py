from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any

from pyg_cqa.query.shape import NEGATION_SHAPES, POSITIVE_SHAPES

Metrics = dict[str, float]


@dataclass(frozen=True)
class Report:
    """The benchmark table, with the conditions that it was taken under.

    Attributes:
        shapes: ``mrr`` and ``hits@k`` by shape name, as fractions.
        queries: The number of queries of each shape.
        ties: The tie rule.
        facts: The facts that the model treated as known.
        split: The split that the queries came from, if any.
        notes: Caveats to show with the figures.
    """

    shapes: dict[str, Metrics]
    queries: dict[str, int]
    ties: str
    facts: str
    split: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def avg_p(self) -> Metrics | None:
        """The mean over those of the nine positive benchmark shapes that are present."""
        return self._average(POSITIVE_SHAPES)

    @property
    def avg_n(self) -> Metrics | None:
        """The mean over those of the five benchmark shapes with negation that are present."""
        return self._average(NEGATION_SHAPES)

    @property
    def mean_mrr(self) -> float:
        """The mean MRR over all shapes: one number to choose settings by."""
        return fmean(metrics["mrr"] for metrics in self.shapes.values())

    def _average(self, names: Sequence[str]) -> Metrics | None:
        rows = [self.shapes[name] for name in names if name in self.shapes]
        return {key: fmean(row[key] for row in rows) for key in rows[0]} if rows else None

    def to_dict(self) -> dict[str, Any]:
        """Everything, as JSON values."""
        return asdict(self) | {"avg_p": self.avg_p, "avg_n": self.avg_n}

    def __str__(self) -> str:
        rows = [(name, f"{self.queries[name]:,}", row) for name, row in self.shapes.items()]
        notes = list(self.notes)
        for name, members in ("avg_p", POSITIVE_SHAPES), ("avg_n", NEGATION_SHAPES):
            if average := self._average(members):
                rows.append((name, "", average))
                if absent := [shape for shape in members if shape not in self.shapes]:
                    notes.append(f"{name} leaves out {', '.join(absent)}")
        width = max(5, *(len(name) for name, _, _ in rows))
        keys = list(rows[0][2])
        title = f"{self.split} queries" if self.split else "Queries"
        lines = [
            f"{title.capitalize()}; known facts: {self.facts}; {self.ties} ties; figures x 100",
            f"{'shape':<{width}}{'queries':>9}" + "".join(f"{key:>9}" for key in keys),
            *(
                f"{name:<{width}}{count:>9}" + "".join(f"{100 * row[key]:>9.2f}" for key in keys)
                for name, count, row in rows
            ),
        ]
        return "\n".join(lines + [f"Note: {note}." for note in notes])
